//! Reading candidates from a CSV file, as spreadsheets save one.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use outlast::{Error, Result};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::settings::read_text;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_ROW_BYTES: usize = 16 << 10;
const MAX_IDENTITY_BYTES: usize = 254;
/// A title and some notes may come first.
const HEADER_WITHIN_ROWS: usize = 50;
const EMAIL: [&str; 5] = ["email", "emailaddress", "workemail", "contactemail", "mail"];
const DOMAIN: [&str; 5] = ["domain", "companydomain", "website", "companywebsite", "url"];
/// Put after the last row. A quote that is never closed swallows it.
const END: &str = "\u{0}";

/// What a file holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidates {
    /// In the file's order. Of several rows with one identity, the first counts.
    pub candidates: Vec<Candidate>,
    /// What is wrong with each row that was left out, and its line.
    pub bad_rows: Vec<String>,
}

/// One row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// Its email address or else its domain, in lower case.
    pub identity: String,
    /// Its cells that are not empty, by their headings in `snake_case`.
    pub fields: BTreeMap<String, String>,
}

struct Header {
    names: Vec<String>,
    email: Option<usize>,
    domain: Option<usize>,
}

impl Candidates {
    /// A row that makes no sense is left out. It is an error if the file as a whole does not.
    pub fn read(file: &Path) -> Result<Self> {
        let read = || match file.metadata()?.len() {
            ..=MAX_FILE_BYTES => Self::parse(&format!("{}\n{END}", read_text(file)?)),
            _ => Err(Error::bad_request(format!("it is over {} MiB", MAX_FILE_BYTES >> 20))),
        };
        read().map_err(|error| Error::bad_request(error.context(file.display()).message()))
    }

    fn parse(text: &str) -> Result<Self> {
        let headers = b",;\t|".iter().filter_map(|delimiter| {
            let mut rows = rows(text, *delimiter);
            let header =
                rows.by_ref().take(HEADER_WITHIN_ROWS).find_map(|(_, it)| Header::of(&it))?;
            Some((header, rows))
        });
        let (header, rows) =
            headers.rev().max_by_key(|(it, _)| it.names.len()).ok_or_else(|| {
                Error::bad_request("no row has the heading `email`, `domain` or `website`")
            })?;
        let (mut all, mut seen, mut last_line) = (Self::default(), BTreeSet::new(), 0);
        for (line, cells) in rows {
            last_line = line;
            if cells == [END] {
                return Ok(all);
            } else if Header::of(&cells).is_some_and(|again| again.names == header.names) {
                continue;
            }
            match header.read(cells) {
                Ok(it) => all.candidates.extend(seen.insert(it.identity.clone()).then_some(it)),
                Err(why) => all.bad_rows.push(format!("line {line}: {why}")),
            }
        }
        Err(Error::bad_request(format!("line {last_line} opens a quote that is never closed")))
    }

    pub(in crate::tasks) fn summary(&self) -> String {
        format!("candidates: {}; rows left out: {}", self.candidates.len(), self.bad_rows.len())
    }
}

/// Each that is not blank, with its line.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(delimiter).has_headers(false).flexible(true);
    reader.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |row| {
        // Its position is that of any empty lines before it.
        let at = row.position()?;
        let skipped = text.bytes().skip(at.byte() as usize).take_while(|it| *it == b'\n').count();
        let cells = Vec::from_iter(row.iter().map(|cell| cell.trim().to_owned()));
        cells.iter().any(|cell| !cell.is_empty()).then_some((at.line() + skipped as u64, cells))
    })
}

impl Header {
    fn of(cells: &[String]) -> Option<Self> {
        let name = |cell: &String| {
            let words = cell.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
            Vec::from_iter(words).join("_").to_lowercase()
        };
        let names = Vec::from_iter(cells.iter().map(name));
        let column = |known: [&str; _]| {
            known.iter().find_map(|known| names.iter().position(|it| it.replace('_', "") == *known))
        };
        let (email, domain) = (column(EMAIL), column(DOMAIN));
        email.or(domain).map(|_| Self { names, email, domain })
    }

    fn read(&self, cells: Vec<String>) -> Result<Candidate, String> {
        if cells.iter().map(String::len).sum::<usize>() > MAX_ROW_BYTES {
            return Err(format!("the row is over {} KiB", MAX_ROW_BYTES >> 10));
        } else if cells.iter().skip(self.names.len()).any(|cell| !cell.is_empty()) {
            return Err("the row has more cells than there are headings".into());
        }
        let cell = |column: Option<usize>| cells.get(column?).filter(|cell| !cell.is_empty());
        let identity = match (cell(self.email), cell(self.domain)) {
            (Some(it), _) => email(it).ok_or(format!("{it:.80?} is not an email address")),
            (None, Some(it)) => domain(it).ok_or(format!("{it:.80?} is not a domain")),
            (None, None) => Err("the row has no email address and no domain".into()),
        }?;
        let mut fields = BTreeMap::new();
        for (name, cell) in self.names.iter().zip(cells) {
            if !name.is_empty() && !cell.is_empty() {
                let joined = fields.remove(name).map(|first| format!("{first}; {cell}"));
                fields.insert(name.clone(), joined.unwrap_or(cell));
            }
        }
        Ok(Candidate { identity, fields })
    }
}

/// Also from `Name <address>` and `mailto:address`.
fn email(cell: &str) -> Option<String> {
    let named = cell.strip_suffix('>').and_then(|it| it.split_once('<'));
    let address = named.map_or(cell, |(_, address)| address).trim().to_lowercase();
    let (user, host) = address.trim_start_matches("mailto:").split_once('@')?;
    let is_plain = |it: char| it.is_alphanumeric() || ".!#$%&'*+-/=?^_`{|}~".contains(it);
    let address = format!("{user}@{}", host_name(host)?);
    (!user.is_empty() && user.chars().all(is_plain) && address.len() <= MAX_IDENTITY_BYTES)
        .then_some(address)
}

/// Also from the address of a page.
fn domain(cell: &str) -> Option<String> {
    let url = Url::parse(&format!("https://{}", cell.split_once("://").map_or(cell, |it| it.1)));
    host_name(url.ok()?.host_str()?.trim_start_matches("www."))
}

fn host_name(text: &str) -> Option<String> {
    let Ok(Host::Domain(name)) = Host::parse(text.trim_end_matches('.')) else { return None };
    let is_label =
        |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    (name.contains('.') && name.split('.').all(is_label) && name.len() <= MAX_IDENTITY_BYTES)
        .then_some(name)
}
