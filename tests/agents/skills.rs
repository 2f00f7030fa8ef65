//! Skills from code and from folders.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use outlast::{
    Error, async_trait,
    skills::{Folder, Listed, Skill, SkillSource},
};
use tempfile::TempDir;

use super::*;
use crate::support::assert_contains;

const NOTES: &str = "---\nname: notes\ndescription: >\n  How we write\n  notes, café style.\nlicense: MIT\n---\n\nSee a.md.\n---\nEnd.\n";

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

#[tokio::test]
async fn skills_are_listed_loaded_and_read_and_nothing_else_is() {
    let root = TempDir::new().unwrap();
    for (path, text) in [
        ("notes/SKILL.md", NOTES),
        ("notes/deep/a.md", "An example."),
        ("notes/.env", "key"),
        ("secret", "key"),
        ("other/x", ""),
    ] {
        write(root.path(), path, text);
    }
    std::os::unix::fs::symlink("../secret", root.path().join("notes/link")).unwrap();
    let secret = root.path().join("secret");
    let read = |name: &str, path: &str| ("readSkillFile", json!({ "name": name, "path": path }));
    let wrong = ["../secret", secret.to_str().unwrap(), "link", ".env", "deep", "missing"]
        .map(|path| read("notes", path));
    let load = |name: &str| ("loadSkill", json!({ "name": name }));
    let calls = [
        load("notes"),
        load("tone"),
        read("notes", "./deep/a.md"),
        read("tone", "words"),
        load("nope"),
    ];
    let model = Script::new().calls_all(calls.into_iter().chain(wrong)).says("Done.");
    let tone = Skill::new("tone", "How we sound.", "Kindly.").file("words", "Please.");
    answer(
        agent(&model)
            .instructions("Write.")
            .skills(tone)
            .skills(Folder::open(root.path()).unwrap()),
    )
    .await;

    let seen = model.last_request();
    assert!(seen.instructions.starts_with("Write.\n\n"));
    assert!(
        seen.instructions
            .ends_with("\n- notes: How we write notes, café style.\n- tone: How we sound.")
    );
    assert_eq!(seen.results()[..4], ["See a.md.\n---\nEnd.", "Kindly.", "An example.", "Please."]);
    assert_eq!(
        Vec::from_iter(seen.results()[4..].iter().map(|it| code(it))),
        ["error invalid_input"; 7]
    );
}

#[tokio::test]
async fn a_skill_reads_the_same_however_it_was_saved() {
    let utf16 =
        Vec::from_iter(format!("\u{feff}{NOTES}").encode_utf16().flat_map(u16::to_le_bytes));
    let texts = [
        format!("\u{feff}{NOTES}"),
        NOTES.replace('\n', "\r\n"),
        NOTES.replace('\n', "\r"),
        format!("\n{}", NOTES.replacen("---", "--- ", 2)),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let root = TempDir::new().unwrap();
        write(root.path(), "SKILL.md", content);
        let folder = Folder::open(root.path()).unwrap();
        assert_eq!(
            folder.list().await.unwrap()[0].description.trim(),
            "How we write notes, café style."
        );
        assert_eq!(folder.load("notes").await.unwrap(), "See a.md.\n---\nEnd.");
    }
}

#[test]
fn a_wrong_skill_is_named() {
    let cases = [
        ("Just text", "must begin with"),
        ("---\nname: a\n---\n", "description"),
        ("---\nname: A--b\ndescription: x\n---\n", "lowercase"),
    ];
    for (text, expected) in cases {
        let root = TempDir::new().unwrap();
        write(root.path(), "a/SKILL.md", text);
        let error = Folder::open(root.path()).unwrap_err();
        assert_contains(&error, "a/SKILL.md");
        assert_contains(error, expected);
    }
    let with = |name: &str, description: &str| {
        agent(&Script::new()).skills(Skill::new(name, description, ""))
    };
    assert_contains(refusal(with("a-", "x")), "\"a-\" needs a name");
    assert_contains(refusal(with("a", " ")), "needs a description");
    assert_contains(
        refusal(with("a", "x").skills(Skill::new("a", "y", ""))),
        "two skills named `a`",
    );
}

#[tokio::test]
async fn a_source_gets_three_attempts_and_is_listed_once_a_turn() {
    struct Flaky(AtomicUsize, usize);

    #[async_trait]
    impl SkillSource for Flaky {
        async fn list(&self) -> Result<Vec<Listed>> {
            match self.0.fetch_add(1, Relaxed) {
                attempt if attempt < self.1 => Err(Error::internal("busy")),
                attempt => {
                    Ok(vec![Listed { name: "a".into(), description: format!("Attempt {attempt}") }])
                }
            }
        }

        async fn load(&self, _: &str) -> Result<String> {
            Ok("Do it.".into())
        }
    }
    let model = Script::new().calls("loadSkill", json!({ "name": "a" })).says("Done.");
    answer(agent(&model).skills(Flaky(0.into(), 2))).await;
    assert!(model.requests().iter().all(|seen| seen.instructions.ends_with("Attempt 2")));
    assert_contains(
        run(agent(&model).skills(Flaky(0.into(), 3))).await.unwrap_err(),
        "cannot list the skills: busy",
    );
}
