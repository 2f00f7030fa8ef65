//! The host of a turn in a handler of your own. Its controls are futures, and its journal is the
//! only record that it needs until it ends.

use std::{future::pending, mem};

use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    select_biased,
    stream::{self, BoxStream},
};
use outlast_engine::{Awakeable, Context, Result};
use serde_json::Value;

use crate::{
    Approval, Decision, Steer,
    log::{Input, Record},
    run::{Host, Mail},
    session::Delivery,
};

pub(super) struct Alone<'a> {
    ctx: Context,
    pub steers: stream::Fuse<BoxStream<'a, Steer>>,
    pub interrupt: future::Fuse<BoxFuture<'a, String>>,
    pub last_message: u64,
    pub is_kept: bool,
    pub records: Vec<Record>,
    mail: Mail,
}

impl Alone<'_> {
    pub fn new(ctx: &Context) -> Self {
        Self {
            ctx: ctx.clone(),
            steers: stream::empty().boxed().fuse(),
            interrupt: future::Fuse::terminated(),
            last_message: 0,
            is_kept: false,
            records: Vec::new(),
            mail: Mail::default(),
        }
    }
}

impl Host for Alone<'_> {
    const KEEPS_LOG: bool = false;

    fn store(&mut self, records: Vec<Record>) {
        if self.is_kept {
            self.records.extend(records);
        }
    }

    async fn woken(&mut self, _: u64) {
        select_biased! {
            reason = &mut self.interrupt => self.mail.interrupt = Some(reason),
            Steer { message: text, data } = self.steers.select_next_some() => {
                self.last_message += 1;
                let input = Box::new(Input { data, ..Input::new(self.last_message, text, Delivery::Steer) });
                self.mail.messages.extend([Record::Message(input), Record::Steered { queued: 0 }]);
            }
            () = pending().fuse() => {}
        }
    }

    async fn collect(&mut self, _: u64) -> Result<Mail> {
        Ok(mem::take(&mut self.mail))
    }

    async fn open_approval(&mut self, _: &Approval) -> Result<Option<Awakeable<Value>>> {
        Ok(Some(self.ctx.awakeable()))
    }

    async fn withdraw_approval(&mut self, _: &str) -> Option<Decision> {
        None
    }
}
