//! A report as text, Markdown or a page. Each format escapes all text that it did not write itself.

mod chart;
mod html;
mod markdown;
mod summary;
mod terminal;
pub(crate) mod words;

pub use html::html;
pub use markdown::markdown;
pub use terminal::{Terminal, terminal};
pub use words::printable;
