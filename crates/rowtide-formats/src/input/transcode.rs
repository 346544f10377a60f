//! Turns text of another encoding into UTF-8, without replacing what is malformed.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

/// Stands for malformed input. No UTF-8 holds it, so the check of the text finds it and its line.
const MALFORMED: u8 = 0xff;

const BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Transcoder<R> {
    source: R,
    /// Gone once the source has ended.
    decoder: Option<Decoder>,
    decoded: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Transcoder<R> {
    pub(super) fn new(source: R, encoding: &'static Encoding) -> Self {
        let decoder = Some(encoding.new_decoder_without_bom_handling());
        Self { source, decoder, decoded: io::Cursor::default() }
    }
}

impl<R: BufRead> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (bytes, text) = (self.source.fill_buf()?, self.decoded.get_mut());
            let is_last = bytes.is_empty();
            text.resize(BUFFER_BYTES, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
            text.truncate(written);
            match result {
                DecoderResult::Malformed(..) => text.push(MALFORMED),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
            self.source.consume(read);
            self.decoded.set_position(0);
        }
        self.decoded.read(buffer)
    }
}
