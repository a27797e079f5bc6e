//! Values that are written as one word, the same in JSON, TOML, flags and reports.

/// A word that is not one of those expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{found:?} is not {expected}")]
pub struct Misspelt {
    found: String,
    expected: String,
}

impl Misspelt {
    pub(crate) fn new(found: &str, expected: impl Into<String>) -> Self {
        Self { found: found.chars().take(80).collect(), expected: expected.into() }
    }
}

/// Serializes a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                crate::Text::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Declares an enum whose variants are words, read in any letter case.
/// With `else Variant`, an unknown word reads as that variant, so that newer writers stay readable.
macro_rules! words {
    (
        $(#[$meta:meta])*
        $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }
        $(else $fallback:ident)?
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_meta])* $variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::Misspelt;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let word = text.trim();
                Self::ALL.iter().copied().find(|it| it.as_str().eq_ignore_ascii_case(word))
                    $(.or(Some(Self::$fallback)))?
                    .ok_or_else(|| {
                        crate::Misspelt::new(text, format!("one of {}", [$($word),+].join(", ")))
                    })
            }
        }

        crate::spelling::serde_as_text!($name);
    };
}

pub(crate) use {serde_as_text, words};
