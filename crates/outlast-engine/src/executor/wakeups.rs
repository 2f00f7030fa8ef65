//! The waker of handler code, which knows where each wake-up came from.
//!
//! Handler code may be woken only by its own executor. A wake-up from anywhere else (a timer, a
//! socket, another task) would come at another moment in a replay.

use std::{
    cell::Cell,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Wake},
};

use futures::task::AtomicWaker;

thread_local! {
    static RUNNING_HERE: Cell<*const Wakeups> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Wakeups {
    woken: AtomicBool,
    from_outside: AtomicBool,
    executor: AtomicWaker,
}

impl Wakeups {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            woken: true.into(),
            from_outside: false.into(),
            executor: AtomicWaker::new(),
        })
    }

    /// Runs `work`, which must not unwind, as this executor.
    pub fn inside<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = RUNNING_HERE.replace(self);
        let result = work();
        RUNNING_HERE.set(outer);
        result
    }

    pub fn is_inside(&self) -> bool {
        ptr::eq(RUNNING_HERE.get(), self)
    }

    /// Whether the handler was woken since this was last asked.
    pub fn take(&self) -> bool {
        self.woken.swap(false, SeqCst)
    }

    pub fn came_from_outside(&self, cx: &Context<'_>) -> bool {
        self.executor.register(cx.waker());
        self.from_outside.load(SeqCst)
    }
}

impl Wake for Wakeups {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_inside() {
            self.woken.store(true, SeqCst);
        } else {
            self.from_outside.store(true, SeqCst);
            self.executor.wake();
        }
    }
}
