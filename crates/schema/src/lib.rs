//! Schemas of built-in and custom kinds, and all that walks them: decoding, patches, apply and CEL.
