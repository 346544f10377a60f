//! What the catalog says of the types that the wire has.

use itertools::Itertools;
use rowtide_db::postgres::values::{NUMERIC, TYPES, item_of};

/// By the name in the catalog: the names in SQL with the usual one first, a value's bytes if all
/// have as many, the category, and a number's binary digits.
type Traits = (&'static str, &'static [&'static str], i16, char, Option<i32>);

const TRAITS: [Traits; 14] = [
    ("bool", &["boolean"], 1, 'B', None),
    ("int2", &["smallint"], 2, 'N', Some(16)),
    ("int4", &["integer", "int"], 4, 'N', Some(32)),
    ("int8", &["bigint"], 8, 'N', Some(64)),
    ("float4", &["real"], 4, 'N', Some(24)),
    ("float8", &["double precision", "float"], 8, 'N', Some(53)),
    ("numeric", &["numeric", "decimal"], -1, 'N', None),
    ("text", &[], -1, 'S', None),
    ("bpchar", &["character", "char"], -1, 'S', None),
    ("varchar", &["character varying"], -1, 'S', None),
    ("date", &[], 4, 'D', None),
    ("timestamp", &["timestamp without time zone"], 8, 'D', None),
    ("timestamptz", &["timestamp with time zone"], 8, 'D', None),
    ("uuid", &[], 16, 'U', None),
];

pub(super) struct Type {
    pub(super) oid: u32,
    pub(super) name: String,
    spellings: &'static [&'static str],
    pub(super) length: i16,
    pub(super) category: char,
    bits: Option<i32>,
    /// Its array type, or 0.
    pub(super) array: u32,
}

pub(super) fn all() -> &'static [Type] {
    static ALL: std::sync::LazyLock<Vec<Type>> = std::sync::LazyLock::new(|| {
        let with_array = |(oid, array, name): (u32, u32, &str)| {
            let known = TRAITS.into_iter().find(|(own, ..)| *own == name);
            let (_, spellings, length, category, bits) = known.unwrap_or(("", &[], -1, 'U', None));
            let own = Type { oid, name: name.into(), spellings, length, category, bits, array };
            let (name, spellings) = (format!("_{name}"), &[]);
            let (length, category, bits) = (-1, 'A', None);
            [own, Type { oid: array, name, spellings, length, category, bits, array: 0 }]
        };
        TYPES.into_iter().flat_map(with_array).collect()
    });
    &ALL
}

pub(super) fn of(oid: u32) -> Option<&'static Type> {
    all().iter().find(|own| own.oid == oid)
}

/// The one that SQL's text stands for, such as `numeric(10, 2)[]`.
pub(super) fn named(text: &str) -> Option<&'static Type> {
    let text = text.trim().to_lowercase().replace('"', "");
    if text.ends_with("[]") {
        return named(text.trim_end_matches(['[', ']', ' ']))
            .and_then(|own| if own.array == 0 { Some(own) } else { of(own.array) });
    }
    let outside_brackets = text.strip_prefix("pg_catalog.").unwrap_or(&text).split(['(', ')']);
    let name = outside_brackets.step_by(2).flat_map(str::split_whitespace).join(" ");
    all().iter().find(|own| own.name == name || own.spellings.contains(&name.as_str()))
}

impl Type {
    pub(super) fn item(&self) -> Option<&'static Self> {
        of(item_of(self.oid)?)
    }

    /// As SQL has it.
    pub(super) fn spelled(&self, modifier: i32) -> String {
        let name = self.spellings.first().copied().unwrap_or(&self.name);
        match (self.item(), self.digits(modifier), self.name.as_str()) {
            (Some(item), ..) => format!("{}[]", item.spelled(modifier)),
            (_, Some((digits, 10, Some(places))), _) => format!("{name}({digits},{places})"),
            (.., "bpchar" | "varchar") if modifier > 4 => format!("{name}({})", modifier - 4),
            (.., "timestamp" | "timestamptz") if modifier >= 0 => {
                name.replacen(' ', &format!("({modifier}) "), 1)
            }
            _ => name.into(),
        }
    }

    /// A number's digits, their base, and those after the point unless that floats.
    pub(super) fn digits(&self, modifier: i32) -> Option<(i32, i32, Option<i32>)> {
        match (self.oid, modifier) {
            (NUMERIC, 4..) => Some(((modifier - 4) >> 16, 10, Some((modifier - 4) & 0xFFFF))),
            _ => Some((self.bits?, 2, self.name.starts_with("int").then_some(0))),
        }
    }
}
