-- Times are milliseconds since the Unix epoch. An outcome is two columns: `code` is 0 and `value`
-- is JSON, or `code` is an HTTP status and `value` is the message.

CREATE TABLE invocations (
    number INTEGER PRIMARY KEY, -- never reused
    nonce INTEGER NOT NULL,     -- the random half of the public id
    service TEXT NOT NULL,
    key TEXT,
    handler TEXT NOT NULL,
    kind TEXT NOT NULL,
    keep INTEGER NOT NULL,      -- how long the row outlives the invocation
    idempotency_key TEXT,       -- empty for the main handler of a workflow
    caller INTEGER,             -- who called or sent it, until it finishes
    status TEXT NOT NULL,
    code INTEGER,               -- the result, or why it is parked
    value BLOB,
    crashes INTEGER NOT NULL DEFAULT 0,   -- resumes since its journal last grew
    resumed_at INTEGER NOT NULL DEFAULT 0 -- the length of its journal at the last of them
) STRICT;
CREATE INDEX unfinished ON invocations (status) WHERE status != 'finished';
CREATE INDEX kept ON invocations (service, key) WHERE status = 'finished' AND key IS NOT NULL;
CREATE INDEX calls ON invocations (caller) WHERE caller IS NOT NULL;
CREATE UNIQUE INDEX idempotent ON invocations (service, handler, coalesce(key, ''), idempotency_key)
    WHERE idempotency_key IS NOT NULL;

-- The entries of all journals, in the order they were written.
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    invocation INTEGER NOT NULL,
    kind TEXT NOT NULL, -- input, command, completion or signal
    handle INTEGER,     -- of a completion
    name TEXT,          -- of a signal, or what a command is
    code INTEGER,
    value BLOB
) STRICT;
CREATE INDEX entries ON journal (invocation);

-- The exclusive invocations of each object. The first has the lock.
CREATE TABLE queues (
    service TEXT NOT NULL,
    key TEXT NOT NULL,
    position INTEGER NOT NULL,
    invocation INTEGER NOT NULL,
    PRIMARY KEY (service, key, position)
) STRICT, WITHOUT ROWID;

-- Who waits for the result of an invocation.
CREATE TABLE waiters (
    invocation INTEGER NOT NULL,
    waiter INTEGER NOT NULL,
    handle INTEGER NOT NULL,
    PRIMARY KEY (invocation, waiter, handle)
) STRICT, WITHOUT ROWID;

CREATE TABLE timers (
    due INTEGER NOT NULL,
    invocation INTEGER NOT NULL,
    handle INTEGER NOT NULL, -- of a sleep, or a negative number for a job of the engine's own
    PRIMARY KEY (due, invocation, handle)
) STRICT, WITHOUT ROWID;

CREATE TABLE state (
    service TEXT NOT NULL,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (service, key, name)
) STRICT;

CREATE TABLE promises (
    service TEXT NOT NULL,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    code INTEGER NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (service, key, name)
) STRICT;

CREATE TABLE promise_waiters (
    service TEXT NOT NULL,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    waiter INTEGER NOT NULL,
    handle INTEGER NOT NULL,
    PRIMARY KEY (service, key, name, waiter, handle)
) STRICT, WITHOUT ROWID;
