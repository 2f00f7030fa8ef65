//! The embedded engine when its disk is full, or when one invocation keeps killing it.

use std::{env, time::Duration};

use outlast::{App, Client, Context, Embedded, Handler, Status};

use crate::support::{
    assert_contains, eventually, free_address, in_time,
    process::{Process, clean},
};

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_acknowledges_nothing_and_all_resumes_once_there_is_room() {
    use std::{fs, process::Command};

    use serde_json::json;

    use crate::support::{Backend, process::example, world::World};

    let mut disk = Default::default();
    let world = World::start_with(Backend::Sqlite, &example("own_tools"), |serve| {
        // The mount is in the test run's own namespace, and ends with it.
        disk = serve.get_current_dir().unwrap().join("data");
        fs::create_dir(&disk).unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=3m", "tmpfs"])
                .arg(&disk)
                .status()
                .unwrap()
                .success()
        );
    })
    .await;
    in_time(async {
        world.ask("Mail Ann").await;
        world.model.next().await.call(&[("m", "sendEmail", json!({ "to": "ann", "text": "Hi" }))]);
        let mail = world.mail.next().await;

        fs::write(disk.join("ballast"), vec![0; 3 << 20]).unwrap_err();
        mail.respond(());
        let (status, refusal) = world.post("/Agent/a/ask", json!({ "message": "Refused" })).await;
        assert_eq!(status, 503);
        assert_contains(&refusal["message"], "nothing was saved: database or disk is full");
        assert_eq!(world.model.count(), 1, "the turn went on from a result that is not on disk");

        fs::remove_file(disk.join("ballast")).unwrap();
        world.model.next().await.say("Sent.");
        world.sees("completed").await;
        assert_eq!(
            world.story().await,
            ["turn: Mail Ann", "started m", "finished m succeeded", "completed: Sent."]
        );
        assert_eq!(world.mail.count(), 1);
        world.assert_next_message_works().await;
    })
    .await;
    drop(world);
    assert!(Command::new("umount").arg(&disk).status().unwrap().success());
}

const POISON: Handler<(), ()> = Handler::new("Test", "poison");
const BYSTANDER: Handler<(), ()> = Handler::new("Test", "bystander");

/// The test runs its own binary again as the process that gets killed.
#[tokio::test]
async fn an_invocation_that_kills_the_process_is_parked_and_the_rest_run_on() {
    if let Ok(address) = env::var("SERVE_ON") {
        let app = App::new(())
            .bind(POISON, async |ctx: Context, (), ()| {
                ctx.step("die", async { std::process::exit(9) }).await
            })
            .bind(BYSTANDER, async |ctx: Context, (), ()| {
                // Too slow to finish while the other is killing the process.
                ctx.step(
                    "work",
                    futures::FutureExt::map(tokio::time::sleep(Duration::from_secs(3)), Ok),
                )
                .await
            });
        return app.serve(Embedded::new(".").ingress(address.parse().unwrap())).await.unwrap();
    }

    let (data, address) = (tempfile::tempdir().unwrap(), free_address());
    let mut serve = clean(env::current_exe().unwrap(), data.path());
    serve
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("SERVE_ON", address.to_string());
    let client = Client::connect(&format!("http://{address}"), None).unwrap();
    in_time(async {
        let mut process = Process::start(&mut serve);
        let before = eventually(async || client.send(BYSTANDER, &()).await.ok()).await;
        let poison = client.send_after(Duration::from_millis(300), POISON, &()).await.unwrap();
        let after = client.send(BYSTANDER, &()).await.unwrap();

        let parked = eventually(async || {
            if process.has_exited() {
                process = Process::start(&mut serve);
            }
            client.invocations(10).await.ok()?.into_iter().find(|it| it.status == Status::Parked)
        })
        .await;
        assert_eq!(parked.id, poison);
        assert_contains(parked.reason.unwrap(), "the process died 9 times");
        for bystander in [before, after] {
            client.attach::<()>(&bystander).await.unwrap();
        }
    })
    .await
}
