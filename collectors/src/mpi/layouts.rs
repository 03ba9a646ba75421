//! What the files of offsets have in common, one for each build of a library.

pub fn parse<T: serde::de::DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the tests parse each file")
}

/// Declares structures that hold nothing but offsets and sizes.
macro_rules! offsets {
    ($($(#[$doc:meta])* $name:ident { $($field:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(serde::Deserialize)]
        pub struct $name { $(pub $field: u64),* }
    )*};
}

pub(super) use offsets;
