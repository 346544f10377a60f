//! Not built yet.

pub(crate) fn open(
    input: crate::input::Input,
    _: &crate::ReadOptions,
) -> rowtide_core::Result<std::sync::Arc<dyn rowtide_core::source::RowSource>> {
    Err(rowtide_core::ErrorKind::Unsupported
        .error(format!("{}: this format cannot be read yet", input.name())))
}
