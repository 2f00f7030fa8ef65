//! Drafts from another replica, with no broker: a turn's replica leaves its address in the side
//! store, and the others read from it directly. If that fails, clients still get every entry.

#![expect(clippy::disallowed_methods, reason = "this is no handler")]

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, TryStreamExt, select_biased};
use outlast_engine::{Client, Error, Result, SideStore, http};
use sha2::{Digest, Sha256};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Watching, drafts::Draft};

const NAME: &str = "replica";
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Replica {
    url: String,
    token: Option<String>,
}

impl Replica {
    pub fn new(url: &str, token: Option<String>) -> Result<Self> {
        Ok(Self {
            url: http::base_url(url)?.into(),
            token: token.filter(|token| !token.is_empty()),
        })
    }

    /// Signed, since the token is sent to whatever address is found.
    fn signed(&self, url: &str) -> String {
        let signature = Sha256::new()
            .chain_update(Sha256::digest(url))
            .chain_update(self.token.as_deref().unwrap_or(""));
        format!("{url} {}", crate::hex(&signature.finalize()))
    }

    pub fn announce(self: Arc<Self>, client: &Client, key: &str) {
        let (store, ours) = (store(client, key), self.signed(&self.url));
        tokio::spawn(async move {
            if store.put_if_absent(NAME, &ours).await? != ours {
                store.delete(NAME).await?;
                store.put_if_absent(NAME, &ours).await?;
            }
            Ok::<_, Error>(())
        });
    }

    /// The address of the replica that has last run this agent's turn, if that is another.
    async fn other(&self, store: &SideStore) -> Option<String> {
        let found = store.get(NAME).await.ok()??;
        let (url, _) = found
            .split_once(' ')
            .filter(|(url, _)| *url != self.url && self.signed(url) == found)?;
        Some(url.to_owned())
    }

    async fn read_from(
        &self,
        url: &str,
        agent: &str,
        relayed: &watch::Sender<Relayed>,
    ) -> Result<()> {
        let base = http::base_url(url)?;
        let host = base.host_str().unwrap_or("").trim_matches(['[', ']']);
        if self.token.is_none()
            && host != "localhost"
            && !host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
        {
            return Err(Error::new(403, "with no token, drafts are relayed on loopback only"));
        }
        let mut updates =
            pin!(super::http::open(&base, self.token.as_deref(), [agent, "drafts"], "").await?);
        while let Some((update, _)) = updates.try_next().await? {
            let update: Draft = serde_json::from_str(&update)?;
            relayed.send_modify(|relayed| {
                relayed.is_broken = false;
                match relayed.draft.as_mut().filter(|draft| draft.id == update.id) {
                    None => relayed.draft = Some(update),
                    Some(draft) => {
                        draft.is_done = update.is_done;
                        update.into_pieces().for_each(|(_, part, text)| draft.add(part, &text));
                    }
                }
            });
        }
        Err(Error::new(503, "the replica has gone"))
    }
}

fn store(client: &Client, key: &str) -> SideStore {
    client.side_store(owner_of(key))
}

fn owner_of(key: &str) -> String {
    format!("live/{key}")
}

/// Whose part of the side store says which replica has this agent's drafts.
pub(crate) fn owner(object: &str, agent: &str) -> String {
    owner_of(&super::drafts::key(object, agent))
}

#[derive(Default)]
pub(super) struct Relayed {
    pub draft: Option<Draft>,
    pub is_broken: bool,
}

impl Relayed {
    /// Looks for another replica's drafts whenever the model is being asked, and not by this one.
    pub fn start(
        watching: &Watching,
        agent: &str,
        local: watch::Receiver<Option<Draft>>,
        mut thinking: watch::Receiver<bool>,
    ) -> (watch::Receiver<Self>, Option<AbortOnDropHandle<()>>) {
        let (relayed, receiver) = watch::channel(Self::default());
        let Some(replica) = watching.live.replica.clone() else { return (receiver, None) };
        let (store, agent) = (store(&watching.client, &watching.key(agent)), agent.to_owned());
        let relay = async move {
            let (mut url, mut pause) = (None, Duration::ZERO);
            loop {
                let reading = async {
                    let Some(url) = url.as_deref() else { return std::future::pending().await };
                    replica.read_from(url, &agent, &relayed).await
                };
                let moved = async {
                    loop {
                        sleep(pause).await;
                        let is_fresh =
                            thinking.has_changed().unwrap_or(false) || !*thinking.borrow();
                        let _ = thinking.wait_for(|is_thinking| *is_thinking).await.map(drop);
                        // A replica that has just taken the turn on says so a moment after it has asked.
                        pause = if is_fresh {
                            LOOK_EVERY / 50
                        } else {
                            (pause * 2).clamp(LOOK_EVERY / 50, LOOK_EVERY)
                        };
                        let is_open = |draft: &Option<Draft>| {
                            draft.as_ref().is_some_and(|draft| !draft.is_done)
                        };
                        if !is_open(&local.borrow())
                            && !is_open(&relayed.borrow().draft)
                            && let found = replica.other(&store).await
                            && found != url
                        {
                            return found;
                        }
                    }
                };
                let (found, has_failed) = select_biased! {
                    found = moved.fuse() => (found, false),
                    _ = reading.fuse() => (None, true),
                };
                (url, pause) = (found, if has_failed { LOOK_EVERY } else { pause });
                // Clients hear of one failure, not of each try after it.
                relayed.send_if_modified(|relayed| {
                    let is_news = has_failed && !relayed.is_broken;
                    (relayed.draft, relayed.is_broken) = (None, relayed.is_broken || has_failed);
                    is_news
                });
            }
        };
        (receiver, Some(AbortOnDropHandle::new(tokio::spawn(relay))))
    }
}
