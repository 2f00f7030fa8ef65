//! What the embedded engine does for clients, whether they are in this process or come by HTTP.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{
    commands::workflow_has_run,
    ids::Id,
    invocations::{Record, not_found},
    store::{Store, stopped},
    transaction::{Action, Transaction},
};
use crate::{
    Error, HandlerInfo, InvocationId, InvocationInfo, Result, Status,
    client::{Acceptance, Answer, Control, Ingress, Lookup, Purge, Sent},
    handler::{Address, Kind, Spec},
    journal::{self, Outcome, Request},
};

#[async_trait]
impl Ingress for Store {
    async fn call(&self, request: Request) -> Result<Answer> {
        self.check(&request)?;
        self.await_answer(move |transaction| {
            Ok(match transaction.accept(&request, None, None)? {
                Ok((earlier, Acceptance::PreviouslyAccepted))
                    if request.idempotency_key.is_none() =>
                {
                    Err(Answer { id: Some(earlier.id.public()), outcome: Err(workflow_has_run()) })
                }
                Ok((record, _)) => Ok(record),
                Err(error) => Err(Answer { id: None, outcome: Err(error) }),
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
        check_form(&lookup)?;
        let missing = Answer { id: None, outcome: Err(not_found()) };
        self.await_answer(move |transaction| Ok(transaction.find(&lookup)?.ok_or(missing))).await
    }

    async fn output(&self, lookup: Lookup) -> Result<Option<Answer>> {
        self.on_invocation(lookup, |transaction, record| transaction.answer(&record)).await
    }

    async fn complete_awakeable(&self, id: &str, outcome: Outcome) -> Result<()> {
        let (owner, index) = Id::parse_awakeable(id)
            .ok_or_else(|| Error::bad_request(format!("bad awakeable id '{id}'")))?;
        self.ask(move |transaction| transaction.complete_awakeable(owner, index, outcome)).await
    }

    async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        let bound = self.services.0.values().flat_map(|service| service.handlers.values());
        Ok(bound.map(|bound| describe(&bound.spec)).collect())
    }

    async fn invocations(&self, limit: u32) -> Result<Vec<InvocationInfo>> {
        self.ask(move |transaction| transaction.unfinished(limit)).await
    }

    async fn control(&self, invocation: &InvocationId, control: Control) -> Result<()> {
        let act = move |transaction: &mut Transaction<'_>, record: Record| {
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
        };
        self.on_invocation(Lookup::Id(invocation.clone()), act).await?
    }

    async fn purge(&self, purge: Purge) -> Result<()> {
        self.ask(move |transaction| transaction.purge(&purge)).await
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

    async fn on_invocation<T: Send + 'static>(
        &self,
        lookup: Lookup,
        act: impl FnOnce(&mut Transaction<'_>, Record) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        check_form(&lookup)?;
        let found = self.ask(move |transaction| {
            transaction.find(&lookup)?.map(|record| act(transaction, record)).transpose()
        });
        found.await?.ok_or_else(not_found)
    }

    /// Waits for the invocation that `find` finds, unless that has an answer in its place.
    async fn await_answer(
        &self,
        find: impl FnOnce(&mut Transaction<'_>) -> rusqlite::Result<Result<Record, Answer>>
        + Send
        + 'static,
    ) -> Result<Answer> {
        let (watcher, finished) = oneshot::channel();
        let already = self.ask(move |transaction| match find(transaction)? {
            Ok(record) if record.status == Status::Finished => transaction.answer(&record),
            Ok(record) => {
                transaction.then(Action::Watch(record.id.number, watcher));
                Ok(None)
            }
            Err(answer) => Ok(Some(answer)),
        });
        match already.await? {
            Some(answer) => Ok(answer),
            None => finished.await.map_err(|_| stopped()),
        }
    }
}

fn describe(spec: &Spec) -> HandlerInfo {
    let schemas = spec.schemas.map(|schemas| schemas().map(|schema| Some(schema.to_value())));
    let [input_schema, output_schema] = schemas.unwrap_or_default();
    HandlerInfo {
        service: spec.service.into(),
        name: spec.name.into(),
        keyed: spec.kind != Kind::Service,
        public: !spec.private,
        description: spec.description.map(Into::into),
        metadata: spec.metadata.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        input_schema,
        output_schema,
    }
}

fn check_form(lookup: &Lookup) -> Result<()> {
    match lookup {
        Lookup::Id(id) if Id::parse(id).is_none() => {
            Err(Error::bad_request(format!("bad invocation id '{id}'")))
        }
        _ => Ok(()),
    }
}
