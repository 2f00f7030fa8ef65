//! The stated limits, each passed by far, against a service that has little memory.
//!
//! Nothing is timed. Where it can be, the input is endless, so that only a refusal ends the case.

mod replies;
mod requests;
mod tools;

use std::process::Command;

use futures::future::LocalBoxFuture;

use crate::support::{
    Backend, in_time,
    process::{clean, outlast},
    world::World,
};

/// For the heap and the stacks together. An allocation past it ends the process.
const CAP: &str = "--data=402653184";

/// Its name, words of the refusal, and what goes past the limit and returns the refusal.
type Case<'a> = (String, &'static str, LocalBoxFuture<'a, String>);

#[tokio::test]
async fn each_limit_refuses_under_a_cap_on_memory() {
    // Each thread's stack counts, and there would be one for each core.
    let few_threads = |serve: &mut Command| _ = serve.env("TOKIO_WORKER_THREADS", "2");
    let world = World::start_with(Backend::Sqlite, &outlast(), few_threads).await;
    let cap =
        Command::new("prlimit").args([CAP, &format!("--pid={}", world.process.id())]).status();
    assert!(cap.unwrap().success());

    let cases = requests::cases(&world).chain(replies::cases(&world)).chain(tools::cases(&world));
    let mut wrong = Vec::new();
    for (name, words, pass_it) in cases.chain([endless_export_file(&world)]) {
        println!("{name}");
        let answer = in_time(pass_it).await;
        // One that quotes the input would pass it on to logs, screens and models.
        if !answer.contains(words) || answer.len() > 64 << 10 {
            wrong.push(format!(
                "{name}: expected {words:?} in {} bytes: {answer:.300}",
                answer.len()
            ));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    in_time(world.assert_next_message_works()).await;
}

fn endless_export_file(world: &World) -> Case<'_> {
    let import = async {
        let mut import = clean("prlimit", world.directory.path());
        import.arg(CAP).arg(outlast()).args(["import", "/dev/zero"]).args(&world.location);
        import.env("TOKIO_WORKER_THREADS", "2");
        let output = tokio::process::Command::from(import).output().await.unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    ("a line of an export file".into(), "line 1: it is over 64 MiB", Box::pin(import))
}
