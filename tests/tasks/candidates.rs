//! A candidates file, as people and spreadsheets save it.

use outlast_service::tasks::prospect::Candidates;

use super::*;

const CLEAN: &str = "name,email,company_name
Zoë Müller,zoe@example.com,\"Docks, Ltd\"
Bo,bo@example.org,Quay
";

fn candidates(content: impl AsRef<[u8]>) -> outlast::Result<Candidates> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    Candidates::read(file.path())
}

#[test]
fn a_spreadsheets_file_gives_the_same_leads_as_a_clean_one() {
    let expected = json!({ "badRows": [], "candidates": [
        { "identity": "zoe@example.com",
          "fields": { "name": "Zoë Müller", "email": "zoe@example.com", "company_name": "Docks, Ltd" } },
        { "identity": "bo@example.org",
          "fields": { "name": "Bo", "email": "bo@example.org", "company_name": "Quay" } },
    ]});
    let tabs = "name\temail\tcompany_name\r\nZoë Müller\tzoe@example.com\tDocks, Ltd\r\nBo\tbo@example.org\tQuay\r\n";
    let utf16 = format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; _] = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', ",,\n,,,,\n\n").into(),
        utf16,
        format!("sep=;\n{}", tabs.replace('\t', ";")).into(),
        format!("Leads, by email;;\n\n{}", tabs.replace('\t', " ;\u{a0}")).into(),
        format!("Leads,,\n{CLEAN}{CLEAN}").into(),
        CLEAN.replace("name,email,company_name", "\"Name\",EMAIL ,Company Name").into(),
    ];
    for variant in variants {
        let shown = String::from_utf8_lossy(&variant).into_owned();
        assert_eq!(json!(candidates(variant).unwrap()), expected, "{shown:?}");
    }
}

#[test]
fn a_bad_row_is_left_out_alone_and_spellings_are_one_lead() {
    let rows = [
        "E-mail address,Website,Notes",
        "Ann <Ann@Example.COM>,,\"Two\nlines\"",
        "mailto:ann@example.com",
        "",
        "\"a@example.com, b@example.com\"",
        ",https://WWW.Example.com/about",
        ",example.com",
        ",,No address",
        "c@example.com,,One,too many",
        "d@bücher.example",
    ];
    let found = candidates(rows.join("\n")).unwrap();
    let identities = Vec::from_iter(found.candidates.iter().map(|it| &it.identity));
    assert_eq!(identities, ["ann@example.com", "example.com", "d@xn--bcher-kva.example"]);
    let lines = Vec::from_iter(found.bad_rows.iter().map(|it| it.split(':').next().unwrap()));
    assert_eq!(lines, ["line 6", "line 9", "line 10"]);
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    for (content, why) in [
        (&b""[..], "no row has the heading `email`"),
        (b"name,phone\nAnn,1", "no row has the heading `email`"),
        (b"name,email\nZo\xeb,zoe@example.com", "not UTF-8"),
        (b"name,email\n\"Ann,ann@example.com\nBo,bo@example.com", "line 2 opens a quote"),
    ] {
        assert_contains(candidates(content).unwrap_err(), why);
    }
}
