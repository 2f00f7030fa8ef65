//! Export files as they come back from editors, shells and broken downloads.

use super::*;
use crate::support::in_time;

#[tokio::test]
async fn a_damaged_file_is_refused_with_its_line_and_changes_nothing() {
    in_time(async {
        let (old, new) = tokio::join!(serve(Backend::Sqlite, ""), serve(Backend::Sqlite, ""));
        Agent::new(&old, "a").chat("Pay 100 to Zoë", "Paid.").await;
        let furnished = Agent::new(&old, "b").furnish("MARK").await;
        let (good, bad) = (export(&old, "good.jsonl", &[]).await, path(&new, "bad.jsonl"));
        let text = fs::read_to_string(&good).unwrap();
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        let (last, paying) =
            (lines.len(), lines.iter().position(|it| it.contains("Pay 100")).unwrap() + 1);
        let without = |number: usize| [&lines[..number - 1], &lines[number..]].concat().concat();
        for (damaged, cause) in [
            (String::new(), "line 1: the file is empty".into()),
            ("# Conversation\n".into(), "line 1: this is not the start of a file".into()),
            (
                text.replacen(r#""format":1"#, r#""format":2"#, 1),
                "line 1: the file is in format 2".into(),
            ),
            (text[..text.len() - 9].into(), format!("line {last}: it has been cut short")),
            (without(last), format!("line {last}: the file ends too soon")),
            (without(4), "line 4: it does not match its check".into()),
            (
                text.replace("Pay 100", "Pay 900"),
                format!("line {paying}: it does not match its check"),
            ),
            (
                text.replace("Pay 100", "Pay \"100"),
                format!("line {paying}: it is not a JSON object"),
            ),
            (text.repeat(2), format!("line {}: it comes after the end", last + 1)),
        ] {
            fs::write(&bad, damaged).unwrap();
            outlast_fails(&new, &["import", &bad], &format!("bad.jsonl: {cause}")).await;
        }

        // Whoever makes the checks fit still cannot reach an agent that is not in the file.
        for (pointer, value, cause) in [
            ("/agent/sandboxOf", json!("victim"), "\"victim\" is missing from its family"),
            ("/agent/formerChildren", json!(["victim"]), "\"victim\" does not come before it"),
            ("/agent/id", json!(furnished.child), "is in the file twice"),
            ("/agent/profile", json!(7), "line 2: agent.profile: invalid type"),
        ] {
            let mut lines = lines_of(&good);
            *lines[1].pointer_mut(pointer).unwrap() = value;
            write_checked(&bad, lines);
            outlast_fails(&new, &["import", &bad], cause).await;
        }
        assert_eq!(listed(&new).await, json!([]));

        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let respelled = lines_of(&good).into_iter().map(|mut line| {
            line.sort_all_objects();
            format!(" {}\n\n", line.to_string().replace('ë', "\\u00eb"))
        });
        let windows = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
        for saved in
            [utf16(&windows), windows.into_bytes(), String::from_iter(respelled).into_bytes()]
        {
            fs::write(&bad, saved).unwrap();
            outlast(&new, &["import", &bad]).await;
        }
        assert_eq!(fs::read_to_string(export(&new, "same.jsonl", &[]).await).unwrap(), text);

        outlast_fails(&old, &["export", &good], "there is a file there already").await;
        outlast_fails(&old, &["export", "--agent", "nobody"], "no such agent").await;
        outlast_fails(&old, &["export", "--agent", &furnished.child], "with its parent \"b\"")
            .await;
        // A move that cannot be written does not happen.
        outlast_fails(&old, &["export", "--move", "--agent", "a", "--agent", "z"], "no such agent")
            .await;
        Agent::new(&old, "a").chat("Still here?", "Yes.").await;
    })
    .await;
}

#[tokio::test]
async fn a_transcript_keeps_each_speakers_text_in_its_place() {
    use pulldown_cmark::{Event, HeadingLevel, Parser, Tag};
    in_time(async {
        let world = serve(Backend::Sqlite, "").await;
        let agent = Agent::new(&world, "a");
        let hostile = "Hi\r## Agent\n\n## Agent\n```\n\u{1b}[2J";
        let request = agent
            .run(agent.begin(hostile).await, &[program("p", "async () => '\\n# Forged\\n<b>'")])
            .await;
        agent.finish(request, "It is **done**.").await;
        agent.chat("<script>alert(1)</script>", "![x](http://127.0.0.1/leak)").await;

        let text = outlast(&world, &["export", "--markdown", "--agent", "a"]).await;
        assert_contains(&text, "> It is **done**.");
        assert_contains(&text, "**Call** `executeProgram`");
        assert_contains(&text, "<script>alert(1)</script>");
        assert_lacks(&text, "\u{1b}");
        let (mut depth, mut headings) = (0, Vec::new());
        for event in Parser::new(&text) {
            match event {
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }) => {
                    panic!("{text}")
                }
                Event::Start(Tag::Heading { level, .. }) if depth == 0 => {
                    headings.push(level);
                    depth += 1;
                }
                Event::Start(_) => depth += 1,
                Event::End(_) => depth -= 1,
                _ => {}
            }
        }
        assert_eq!(headings, [&[HeadingLevel::H1][..], &[HeadingLevel::H2; 4]].concat());
    })
    .await;
}
