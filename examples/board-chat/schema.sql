-- All that a handler writes has a unique key, so a step that runs again after a crash adds nothing.

CREATE TABLE chats (
    id            TEXT PRIMARY KEY,
    title         TEXT NOT NULL,
    model         TEXT NOT NULL,
    model_variant TEXT,
    created_at    TEXT NOT NULL DEFAULT (strftime('%FT%R:%fZ')),
    updated_at    TEXT NOT NULL DEFAULT (strftime('%FT%R:%fZ'))
) STRICT;

CREATE TABLE turns (
    number         INTEGER PRIMARY KEY,
    chat_id        TEXT NOT NULL REFERENCES chats,
    -- The client's name for it, and the session's.
    id             TEXT NOT NULL,
    session_turn   TEXT NOT NULL,
    -- How long the session's history was before it.
    after_sequence INTEGER NOT NULL,
    -- As this turn has left it. The newest turn's is the chat's board.
    board          TEXT NOT NULL,
    cancellation   TEXT,
    UNIQUE (chat_id, id)
) STRICT;
CREATE INDEX turns_in_order ON turns (chat_id, number);

CREATE TABLE moves (
    call  TEXT PRIMARY KEY,
    turn  INTEGER NOT NULL REFERENCES turns,
    cell  INTEGER NOT NULL,
    board TEXT NOT NULL
) STRICT;

CREATE TABLE rows (
    id         INTEGER PRIMARY KEY,
    turn       INTEGER NOT NULL REFERENCES turns,
    position   TEXT NOT NULL,
    kind       TEXT NOT NULL,
    role       TEXT NOT NULL,
    text       TEXT NOT NULL,
    payload    TEXT NOT NULL,
    created_at TEXT NOT NULL DEFAULT (strftime('%FT%R:%fZ')),
    UNIQUE (turn, position)
) STRICT;

-- The lines of a turn's stream that are not in the session's history.
CREATE TABLE outbox (
    id         INTEGER PRIMARY KEY,
    turn       INTEGER NOT NULL REFERENCES turns,
    item_json  TEXT NOT NULL,
    is_done    INTEGER NOT NULL AS (item_json ->> 'type' = 'done'),
    created_at TEXT NOT NULL DEFAULT (strftime('%FT%R:%fZ')),
    UNIQUE (turn, item_json)
) STRICT;

-- A turn to fork after, and the chat's model when it was pinned.
CREATE TABLE pins (
    turn          INTEGER PRIMARY KEY REFERENCES turns,
    model         TEXT NOT NULL,
    model_variant TEXT,
    created_at    TEXT NOT NULL DEFAULT (strftime('%FT%R:%fZ'))
) STRICT;

-- Each of those as the program and its clients read it.

CREATE VIEW turns_json AS SELECT *, json_object(
    'number', number, 'chat_id', chat_id, 'id', id, 'session_turn', session_turn,
    'after_sequence', after_sequence, 'board', json(board), 'cancellation', json(cancellation),
    'is_done', json(iif(is_done, 'true', 'false'))
) AS json FROM (
    SELECT *, EXISTS (SELECT * FROM outbox WHERE turn = number AND is_done) AS is_done FROM turns
);

CREATE VIEW chats_json AS SELECT *, json_object(
    'id', id, 'title', title, 'created_at', created_at, 'updated_at', updated_at,
    'model', model, 'model_variant', model_variant,
    'model_label', model || ifnull(' (' || model_variant || ')', ''),
    'open_turn_id', (
        SELECT iif(is_done, NULL, id) FROM turns_json WHERE chat_id = chats.id ORDER BY number DESC
    )
) AS json FROM chats;

CREATE VIEW rows_json AS SELECT rows.*, chat_id, json_object(
    'id', rows.id, 'chat_id', chat_id, 'turn_id', turns.id, 'kind', kind, 'role', role,
    'text', text, 'payload', json(payload), 'created_at', created_at
) AS json FROM rows JOIN turns ON number = turn;

CREATE VIEW pins_json AS SELECT pins.*, chat_id, id AS node_id, json_object(
    'node_id', id, 'source_chat_id', chat_id, 'created_at', created_at, 'board', json(board),
    'message_count', (
        SELECT count(*) FROM rows_json WHERE chat_id = turns.chat_id AND turn <= pins.turn
    )
) AS json FROM pins JOIN turns ON number = turn;
