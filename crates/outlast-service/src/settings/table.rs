//! Declaring a table of settings, so that each is written down once.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use outlast::{Error, Result, variable};

/// Makes a struct with an optional field for each line, and the code that fills it from each source.
///
/// A line is `key: Type = "VARIABLE" by parser => anchor;`, and may stop after any part. The parser
/// stands in for `FromStr`. The anchor makes a path relative to the file that it is written in.
macro_rules! table {
    (
        $(#[$about:meta])* $name:ident {$(
            $(#[$doc:meta])*
            $key:ident: $kind:ty $(= $variable:literal $(by $parser:ident)?)? $(=> $anchor:ident)?;
        )*}
        $($(#[$inner_doc:meta])* [$inner:ident]: $inner_kind:ty;)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $key: Option<$kind>,)*
            $($(#[$inner_doc])* pub $inner: $inner_kind,)*
            #[doc(hidden)]
            #[serde(skip)]
            pub origins: $crate::settings::table::Origins,
        }

        impl $name {
            pub(crate) const KEYS: &[&str] = &[$(stringify!($key)),*];

            pub(crate) fn from_env() -> outlast::Result<Self> {
                let mut it = Self { $($inner: <$inner_kind>::from_env()?,)* ..Self::default() };
                $($(
                    it.$key = $crate::settings::table::read($variable, table!(@parser $($parser)?))?;
                    it.origins.note(stringify!($key), $variable.into());
                )?)*
                Ok(it)
            }

            pub(crate) fn found_in(&mut self, file: &std::path::Path, table: &str) {
                $(
                    let origin = format!("{}: `{table}{}`", file.display(), stringify!($key));
                    self.origins.note(stringify!($key), origin);
                    $(self.$key.iter_mut().for_each(|value| $anchor(file, value));)?
                )*
                $(self.$inner.found_in(file, concat!(stringify!($inner), "."));)*
            }

            pub(crate) fn or(mut self, weaker: Self) -> Self {
                $(if self.$key.is_none() {
                    self.$key = weaker.$key;
                    self.origins.inherit(stringify!($key), &weaker.origins, self.$key.is_some());
                })*
                $(self.$inner = self.$inner.or(weaker.$inner);)*
                self
            }
        }
    };
    (@parser) => { str::parse };
    (@parser $parser:ident) => { $parser };
}
pub(crate) use table;

/// The flag, the variable, or the file and key that each value came from.
#[derive(Clone, Debug, Default)]
pub struct Origins(BTreeMap<&'static str, String>);

impl Origins {
    pub(crate) fn note(&mut self, key: &'static str, origin: String) {
        self.0.insert(key, origin);
    }

    pub(crate) fn inherit(&mut self, key: &'static str, weaker: &Self, is_set: bool) {
        self.0.remove(key);
        self.0.extend(is_set.then(|| (key, weaker.of(key))));
    }

    /// A default, or a value that a program set, has only its key.
    pub(crate) fn of(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_else(|| format!("`{key}`"))
    }

    /// Has any error say where the value of `key` is to be put right.
    pub(crate) fn blame<T>(&self, key: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.context(self.of(key)))
    }

    pub(crate) fn within<T: PartialOrd + Display>(
        &self,
        key: &str,
        value: Option<T>,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        match value {
            Some(value) if !range.contains(&value) => Err(Error::bad_request(format!(
                "{} cannot be {value}: it is from {} to {}",
                self.of(key),
                range.start(),
                range.end()
            ))),
            _ => Ok(value),
        }
    }
}

pub(crate) fn read<T, E: Display>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let parse = |text: String| {
        // `True` and `HIGH` mean one thing. Names and paths parse as they are, and so keep their case.
        let parsed = parse(&text).or_else(|_| parse(&text.to_lowercase()));
        parsed.map_err(|why| Error::bad_request(format!("{name} cannot be `{text}`: {why}")))
    };
    variable(name).map(parse).transpose()
}

pub(crate) fn commas(text: &str) -> Result<Vec<String>, Infallible> {
    Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect())
}

pub(crate) fn beside(file: &Path, path: &mut PathBuf) {
    *path = file.with_file_name("").join(&path);
}
