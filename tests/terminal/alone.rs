//! With no server, `chat` and `ask` run the engine themselves.

use std::{net::SocketAddr, process::Command};

use serde_json::json;
use tempfile::TempDir;

use super::{
    Writing, ask_a_person,
    pty::{CTRL_D, Pty},
    run,
};
use crate::support::{
    assert_contains, free_address, hold_a_port, in_time,
    outside::Outside,
    process::{clean, example},
};

struct Alone {
    outside: Outside,
    directory: TempDir,
    listen: SocketAddr,
    ingress: SocketAddr,
}

impl Alone {
    fn new() -> Self {
        let (outside, directory) = (Outside::start(), TempDir::new().unwrap());
        Self { outside, directory, listen: free_address(), ingress: free_address() }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = clean(example("own_tools"), self.directory.path());
        command.args(arguments).envs(self.outside.variables());
        command.env("OUTLAST_LISTEN", self.listen.to_string());
        command.env("OUTLAST_INGRESS", self.ingress.to_string());
        command
    }
}

#[tokio::test]
async fn chat_runs_the_binarys_own_tools_though_its_ports_are_taken() {
    in_time(async {
        let [(_silent, ingress), (_held, listen)] = [hold_a_port(), hold_a_port()];
        let alone = Alone { listen, ingress, ..Alone::new() };
        let (outside, mut chat) = (&alone.outside, Pty::chat(&alone.command(&["chat"])).await);
        assert_contains(chat.text(), "this chat runs the engine, in .outlast");
        chat.press("Mail Ada\r").await;
        let email = json!({ "to": "ada@example.com", "text": "Hi" });
        outside.model.next().await.call(&[("mail", "sendEmail", email)]);
        outside.mail.next().await.respond("");
        let reply = Writing::next(outside).await;
        reply.text("It is");
        chat.shows("It is").await;
        reply.text(" sent.").end();
        assert_contains(chat.rests_on("It is sent.").await, "✓ sendEmail");

        chat.press(CTRL_D).await;
        assert_eq!(chat.exit_code().await, 0);
        assert!(!chat.text().contains("pending"));
    })
    .await;
}

#[tokio::test]
async fn what_is_pending_is_named_and_carries_on_at_the_next_start() {
    in_time(async {
        let alone = Alone::new();
        let asking = run(alone.command(&["ask", "Pay"]), "");
        alone.outside.model.next().await.call(&[(
            "may",
            "humanApproval",
            json!({ "question": "Pay?" }),
        )]);
        // Whether the model is asked again before the engine stops is a race, so any request will do.
        let model = async {
            loop {
                let request = alone.outside.model.next().await;
                let is_approved = request.last().contains("approved");
                request.say(if is_approved { "Paid." } else { "Too early." });
            }
        };
        let person = async {
            let asked = asking.await;
            assert_eq!((asked.code, &*asked.stdout), (6, ""));
            assert_contains(&asked.stderr, "outlast chat --agent demo");
            assert_contains(&asked.stderr, "Still pending: the turn of demo");
            let listed = run(alone.command(&["approvals"]), "").await;
            assert_contains(listed.stderr, "is `outlast serve` running?");

            let mut chat = Pty::start(&alone.command(&["chat"]));
            chat.shows("Approve?").await;
            let listed = run(alone.command(&["approvals", "--agent", "demo"]), "").await;
            assert_contains(listed.stdout, "Pay?");
            chat.press("yes\r").await;
            chat.rests_on("Paid.").await;
        };
        tokio::select! { () = person => {}, () = model => {} }
    })
    .await;
}

#[tokio::test]
async fn lines_from_a_pipe_are_turns_and_answer_no_approval() {
    in_time(async {
        let alone = Alone::new();
        let chatting = run(alone.command(&["chat"]), "One\nTwo\ny\n");
        alone.outside.model.next().await.say("**First.**");
        tokio::select! {
            chatted = chatting => {
                assert_eq!(chatted.code, 6);
                assert!(chatted.stdout.starts_with("\n› One\n\nFirst.\n\n› Two\n"), "{chatted:?}");
                assert_contains(&chatted.stdout, "Pay?");
                assert!(!chatted.stdout.contains('\u{1b}') && !chatted.stdout.contains("Approved"));
            }
            () = async {
                ask_a_person(&alone.outside, "Pay?").await;
                std::future::pending().await
            } => {}
        }
    })
    .await;
}
