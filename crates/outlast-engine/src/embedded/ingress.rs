//! What the embedded engine does for clients, whether they are in this process or come by HTTP.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{
    commands::workflow_has_run,
    ids::Id,
    invocations::{Record, not_found},
    transaction::{Action, Transaction},
    writer::{Store, stopped},
};
use crate::{
    Error, InvocationId, InvocationInfo, Result, Status,
    client::{Acceptance, Answer, Control, Ingress, Lookup, Sent},
    handler::{Address, Kind},
    journal::{self, Outcome, Request},
};

#[async_trait]
impl Ingress for Store {
    async fn call(&self, request: Request) -> Result<Answer> {
        self.check(&request)?;
        self.await_answer(move |transaction| {
            Ok(match transaction.accept(&request, None, None)? {
                Ok((_, Acceptance::PreviouslyAccepted)) if request.idempotency_key.is_none() => {
                    Err(workflow_has_run())
                }
                accepted => accepted.map(|(record, _)| record),
            })
        })
        .await
    }

    async fn send(&self, request: Request, delay: Duration) -> Result<Sent> {
        self.check(&request)?;
        let accepted = self.ask(move |transaction| {
            transaction.accept(&request, Some(journal::after(transaction.now, delay)), None)
        });
        let (record, status) = accepted.await??;
        Ok(Sent { invocation_id: record.id.public(), status })
    }

    async fn attach(&self, lookup: Lookup) -> Result<Answer> {
        self.await_answer(move |transaction| transaction.find_for_client(&lookup)).await
    }

    async fn output(&self, lookup: Lookup) -> Result<Option<Answer>> {
        self.ask(move |transaction| match transaction.find_for_client(&lookup)? {
            Ok(record) => transaction.answer(&record).map(Ok),
            Err(error) => Ok(Err(error)),
        })
        .await?
    }

    async fn complete_awakeable(&self, id: &str, outcome: Outcome) -> Result<()> {
        let (owner, index) = Id::parse_awakeable(id)
            .ok_or_else(|| Error::bad_request(format!("bad awakeable id '{id}'")))?;
        self.ask(move |transaction| transaction.complete_awakeable(owner, index, outcome)).await
    }

    async fn invocations(&self, limit: u32) -> Result<Vec<InvocationInfo>> {
        self.ask(move |transaction| transaction.unfinished(limit)).await
    }

    async fn control(&self, invocation: &InvocationId, control: Control) -> Result<()> {
        let lookup = Lookup::Id(invocation.clone());
        self.ask(move |transaction| {
            let record = match transaction.find_for_client(&lookup)? {
                Ok(record) => record,
                Err(error) => return Ok(Err(error)),
            };
            match (control, record.status) {
                (_, Status::Finished) => {
                    return Ok(Err(Error::new(409, "the invocation has finished")));
                }
                (Control::Cancel, _) => transaction.cancel(record)?,
                (Control::Kill, _) => transaction.kill(&record)?,
                (Control::Resume, Status::Parked) => transaction.run(&record)?,
                (Control::Resume, _) => {}
            }
            Ok(Ok(()))
        })
        .await?
    }
}

impl Store {
    fn check(&self, request: &Request) -> Result<()> {
        let Address { service, handler, .. } = &request.address;
        let spec = self.services.handler(service, handler)?.spec;
        if spec.private {
            Err(Error::bad_request(format!("{service}/{handler} is not public")))
        } else if spec.kind == Kind::Workflow && request.idempotency_key.is_some() {
            Err(Error::bad_request("a workflow takes no idempotency key: its own key does that"))
        } else {
            Ok(())
        }
    }

    async fn await_answer(
        &self,
        find: impl FnOnce(&mut Transaction<'_>) -> rusqlite::Result<Result<Record>> + Send + 'static,
    ) -> Result<Answer> {
        let (watcher, finished) = oneshot::channel();
        let already = self.ask(move |transaction| {
            let record = match find(transaction)? {
                Ok(record) => record,
                Err(error) => return Ok(Err(error)),
            };
            if record.status != Status::Finished {
                transaction.then(Action::Watch(record.id.number, watcher));
            }
            transaction.answer(&record).map(Ok)
        });
        match already.await?? {
            Some(answer) => Ok(answer),
            None => finished.await.map_err(|_| stopped()),
        }
    }
}

impl Transaction<'_> {
    fn find_for_client(&self, lookup: &Lookup) -> rusqlite::Result<Result<Record>> {
        let id = match lookup {
            Lookup::Id(id) if Id::parse(id).is_none() => {
                return Ok(Err(Error::bad_request(format!("bad invocation id '{id}'"))));
            }
            Lookup::Id(id) => Some(id),
            _ => None,
        };
        Ok(self.find(lookup)?.ok_or_else(|| not_found(id)))
    }
}
