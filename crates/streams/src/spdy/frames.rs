use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress};
use tokio_util::codec::{Decoder, Encoder};

use super::Headers;
use super::dictionary::dictionary;
use crate::channel::Outgoing;

const CONTROL: u32 = 0x8000_0000;
const VERSION: u32 = 3 << 16;
const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const HEADERS: u16 = 8;
const FLAG_FIN: u8 = 1;
const REFUSED_STREAM: u32 = 3;
const MOST_HEADER_BYTES: usize = 16 * 1024;

/// A zlib header that names the dictionary by its Adler-32 sum.
const ZLIB_HEADER: [u8; 6] = [0x78, 0xf9, 0xe3, 0xc6, 0xa7, 0xc2];
/// No headers, in deflate: a stored block with a count of zero, then the empty block that flushes it.
const NO_HEADERS: [u8; 14] = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

#[derive(Debug, PartialEq)]
pub(super) enum Frame {
    Open { id: u32, headers: Headers, last: bool },
    Data { id: u32, data: Bytes, last: bool },
    Reset { id: u32 },
    Ping { id: u32 },
    Other,
}

/// All header blocks of a connection form one zlib stream.
pub(super) struct FrameReader(Decompress);

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed SPDY {what}"))
}

impl FrameReader {
    pub fn new() -> Self {
        Self(Decompress::new(true))
    }

    fn headers(&mut self, compressed: Option<&[u8]>) -> io::Result<Headers> {
        let compressed = compressed.ok_or_else(|| malformed("frame"))?;
        let (start, mut block) = (self.0.total_in(), Vec::with_capacity(MOST_HEADER_BYTES));
        if let Err(error) = self.0.decompress_vec(compressed, &mut block, FlushDecompress::Sync) {
            error.needs_dictionary().ok_or(error)?;
            self.0.set_dictionary(&dictionary())?;
            let rest = compressed.get((self.0.total_in() - start) as usize..).unwrap_or_default();
            self.0.decompress_vec(rest, &mut block, FlushDecompress::Sync)?;
        }
        let whole = block.len() < MOST_HEADER_BYTES;
        parse_headers(&block).filter(|_| whole).ok_or_else(|| malformed("header block"))
    }
}

fn parse_headers(mut block: &[u8]) -> Option<Headers> {
    let count = block.try_get_u32().ok()?;
    let mut text = || {
        let length = block.try_get_u32().ok()?;
        String::from_utf8(block.split_off(..length as usize)?.to_vec()).ok()
    };
    (0..count).map(|_| Some((text()?.to_ascii_lowercase(), text()?))).collect()
}

impl Decoder for FrameReader {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut head) = buffer.get(..8) else { return Ok(None) };
        let (first, last, length) = (head.get_u32(), head.get_u8() & FLAG_FIN != 0, head.get_uint(3) as usize);
        if buffer.len() < 8 + length {
            return Ok(None);
        }
        let mut body = buffer.split_to(8 + length).freeze().slice(8..);
        if first & CONTROL == 0 {
            return Ok(Some(Frame::Data { id: first, data: body, last }));
        }
        let id = body.try_get_u32().map_err(|_| malformed("frame"))?;
        Ok(Some(match first as u16 {
            // An associated stream, a priority and a slot come before the headers.
            SYN_STREAM => Frame::Open { id: id & !CONTROL, headers: self.headers(body.get(6..))?, last },
            SYN_REPLY | HEADERS => self.headers(Some(&body)).map(|_| Frame::Other)?,
            RST_STREAM => Frame::Reset { id: id & !CONTROL },
            PING => Frame::Ping { id },
            _ => Frame::Other,
        }))
    }
}

#[derive(Default)]
pub(super) struct FrameWriter {
    has_sent_headers: bool,
}

impl Encoder<Outgoing> for FrameWriter {
    type Error = io::Error;

    fn encode(&mut self, outgoing: Outgoing, buffer: &mut BytesMut) -> io::Result<()> {
        let control = |kind: u16| CONTROL | VERSION | u32::from(kind);
        let mut put = |first: u32, flags: u8, parts: &[&[u8]]| {
            buffer.put_u32(first);
            buffer.put_u8(flags);
            buffer.put_uint(parts.iter().map(|part| part.len() as u64).sum(), 3);
            parts.iter().for_each(|part| buffer.put_slice(part));
        };
        match outgoing {
            Outgoing::Accept(id) => {
                let start: &[u8] = if std::mem::replace(&mut self.has_sent_headers, true) { &[] } else { &ZLIB_HEADER };
                put(control(SYN_REPLY), 0, &[&id.to_be_bytes(), start, &NO_HEADERS]);
            }
            Outgoing::Refuse(id) => put(control(RST_STREAM), 0, &[&id.to_be_bytes(), &REFUSED_STREAM.to_be_bytes()]),
            Outgoing::Data(id, data) => put(id, 0, &[&data]),
            Outgoing::End(id) => put(id, FLAG_FIN, &[]),
            Outgoing::Ping => put(control(PING), 0, &[&2_u32.to_be_bytes()]),
            Outgoing::Pong(id) => put(control(PING), 0, &[&id.to_be_bytes()]),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    /// Two streams opened as a client does it, with a compressor that knows the dictionary.
    fn two_streams() -> Vec<u8> {
        let mut zlib = Compress::new(Compression::best(), true);
        zlib.set_dictionary(&dictionary()).unwrap();
        let mut wire = Vec::new();
        for id in [1_u32, 3] {
            let mut block = Vec::with_capacity(200);
            zlib.compress_vec(b"\0\0\0\x01\0\0\0\x04Port\0\0\0\x0280", &mut block, FlushCompress::Sync).unwrap();
            wire.extend([0x80, 3, 0, 1, 0, 0, 0, 10 + block.len() as u8]);
            wire.extend(id.to_be_bytes().into_iter().chain([0; 6]).chain(block));
        }
        wire
    }

    fn read_all(wire: &[u8]) -> io::Result<Vec<Frame>> {
        let (mut reader, mut buffer) = (FrameReader::new(), BytesMut::from(wire));
        std::iter::from_fn(|| reader.decode(&mut buffer).transpose()).collect()
    }

    #[test]
    fn header_blocks_share_one_zlib_stream_in_each_direction() {
        let open = |id| Frame::Open { id, headers: [("port".into(), "80".into())].into(), last: false };
        assert_eq!(read_all(&two_streams()).unwrap(), [open(1), open(3)]);

        let (mut writer, mut wire) = (FrameWriter::default(), BytesMut::new());
        for outgoing in [Outgoing::Accept(1), Outgoing::Accept(3), Outgoing::End(3)] {
            writer.encode(outgoing, &mut wire).unwrap();
        }
        let end = Frame::Data { id: 3, data: Bytes::new(), last: true };
        assert_eq!(read_all(&wire).unwrap(), [Frame::Other, Frame::Other, end]);
    }

    #[test]
    fn damaged_frames_are_read_or_refused_without_a_panic() {
        let (mut rng, sound) = (fastrand::Rng::with_seed(7), two_streams());
        let refused = (0..2000).filter(|_| {
            let mut wire = sound.clone();
            for _ in 0..rng.usize(1..4) {
                wire[rng.usize(..sound.len())] = rng.u8(..);
            }
            read_all(&wire).is_err()
        });
        assert!(refused.count() > 500);
    }
}
