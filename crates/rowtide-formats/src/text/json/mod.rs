//! Not built yet.

pub(crate) fn open(
    input: crate::input::TextInput,
    _: &crate::ReadOptions,
) -> rowtide_core::Result<std::sync::Arc<dyn rowtide_core::source::RowSource>> {
    Err(rowtide_core::ErrorKind::Unsupported
        .error(format!("{}: this format cannot be read yet", input.name())))
}
pub(crate) fn begins(head: &[u8]) -> bool {
    head.starts_with(b"{")
}
