"""The record's tables, as the steps that make them."""

# The file's version is the number of these that it has had. Once released, a step never changes.
MIGRATIONS = [
    """
    CREATE TABLE batches (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        key TEXT NOT NULL,          -- the client's, so that a submission sent again is not doubled
        user TEXT NOT NULL,
        state TEXT NOT NULL,        -- open (still arriving), waiting (--after), active, done
        spec TEXT NOT NULL,
        origin TEXT NOT NULL,       -- what the client needs to do it again; opaque here
        seat TEXT NOT NULL DEFAULT 'host',
        builds TEXT,                -- the seat that it makes, if it is a build
        module INTEGER,
        version TEXT,               -- of that module
        submitted REAL NOT NULL,
        finished REAL,
        round INTEGER NOT NULL DEFAULT 1,
        total INTEGER NOT NULL,
        arrived INTEGER NOT NULL DEFAULT 0,
        succeeded INTEGER NOT NULL DEFAULT 0,
        failed INTEGER NOT NULL DEFAULT 0,
        cancelled INTEGER NOT NULL DEFAULT 0,
        lost INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX batches_by_state ON batches (state, finished);
    CREATE INDEX batches_by_seat ON batches (seat, state) WHERE seat != 'host';
    CREATE INDEX batches_building ON batches (number) WHERE builds IS NOT NULL;
    CREATE INDEX batches_of_modules ON batches (module, number) WHERE module IS NOT NULL;
    CREATE INDEX batches_of_versions ON batches (version) WHERE version IS NOT NULL AND state != 'done';
    CREATE TABLE jobs (
        batch INTEGER NOT NULL,
        position INTEGER NOT NULL,
        item TEXT NOT NULL,
        body TEXT NOT NULL,
        state TEXT,                 -- NULL until it is final
        result INTEGER,             -- the accepted one
        attempts INTEGER NOT NULL DEFAULT 0,
        failures INTEGER NOT NULL DEFAULT 0,
        losses INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (batch, position)
    ) WITHOUT ROWID;
    CREATE TABLE leases (
        batch INTEGER NOT NULL,
        position INTEGER NOT NULL,
        attempt TEXT NOT NULL,
        node TEXT NOT NULL,
        started REAL,
        PRIMARY KEY (batch, position)
    ) WITHOUT ROWID;
    CREATE TABLE results (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        batch INTEGER NOT NULL,
        position INTEGER NOT NULL,
        attempt TEXT,               -- NULL if the job was stopped while queued
        node TEXT,
        ended REAL NOT NULL,
        outcome TEXT NOT NULL
    );
    CREATE INDEX results_in_order ON results (batch);
    CREATE INDEX results_by_job ON results (batch, position);
    CREATE TABLE waits (
        on_batch INTEGER NOT NULL,
        on_position INTEGER NOT NULL,   -- 0 for the whole batch
        batch INTEGER NOT NULL,
        PRIMARY KEY (on_batch, batch, on_position)
    ) WITHOUT ROWID;
    CREATE INDEX waits_by_batch ON waits (batch);
    CREATE TABLE refs (
        batch INTEGER NOT NULL,
        digest TEXT NOT NULL,
        manifest INTEGER NOT NULL,  -- 1 if the blobs that it lists are held too
        PRIMARY KEY (batch, digest, manifest)
    ) WITHOUT ROWID;
    CREATE TABLE exclusions (       -- why a node was left out of a batch
        batch INTEGER NOT NULL,
        node TEXT NOT NULL,
        reason TEXT NOT NULL,
        PRIMARY KEY (batch, node)
    ) WITHOUT ROWID;
    CREATE TABLE forgotten (        -- batches that are gone, and whose other rows are still being removed
        batch INTEGER PRIMARY KEY
    );
    CREATE TABLE nodes (
        name TEXT PRIMARY KEY,
        key TEXT NOT NULL,          -- the hash of its public key, or 'local'
        revoked INTEGER NOT NULL DEFAULT 0,
        mode TEXT NOT NULL DEFAULT 'run',
        instance TEXT,              -- this and the rest are from its last Hello
        serial INTEGER NOT NULL DEFAULT 0,
        offer TEXT,
        stopped INTEGER NOT NULL DEFAULT 0, -- since that Hello: whether it said that it was leaving,
        seen REAL,                  -- when its connection ended,
        lost REAL                   -- and when it was given up
    );
    CREATE TABLE join_codes (
        hash TEXT PRIMARY KEY,
        expires REAL NOT NULL,
        used_by TEXT                -- the hash of the key that used it
    );
    CREATE TABLE users (
        name TEXT PRIMARY KEY,
        role TEXT NOT NULL,
        handle BLOB NOT NULL,       -- random; what passkeys know the user by
        created REAL NOT NULL,
        last_signin REAL,
        disabled INTEGER NOT NULL DEFAULT 0,
        password TEXT,              -- its Argon2id hash
        totp BLOB,                  -- the authenticator's key, sealed
        totp_step INTEGER NOT NULL DEFAULT 0    -- of the last code that was accepted
    );
    INSERT INTO users (name, role, handle, created) VALUES ('owner', 'admin', randomblob(32), 0);
    CREATE TABLE recovery_codes (
        user TEXT NOT NULL,
        hash TEXT NOT NULL,
        PRIMARY KEY (user, hash)
    ) WITHOUT ROWID;
    CREATE TABLE passkeys (
        id TEXT PRIMARY KEY,
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        public_key BLOB NOT NULL,
        counter INTEGER NOT NULL,
        site TEXT NOT NULL,
        created REAL NOT NULL,
        used REAL
    );
    CREATE INDEX passkeys_by_user ON passkeys (user);
    CREATE TABLE signins (
        id TEXT PRIMARY KEY,
        hash TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        method TEXT NOT NULL,
        created REAL NOT NULL,
        seen REAL NOT NULL,
        expires REAL NOT NULL,
        address TEXT NOT NULL,
        agent TEXT NOT NULL,
        origin TEXT NOT NULL,
        uid INTEGER
    );
    CREATE TABLE links (
        hash TEXT PRIMARY KEY,
        kind TEXT NOT NULL,         -- console or invitation
        user TEXT NOT NULL,
        expires REAL NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE secrets (
        name TEXT NOT NULL,
        user TEXT NOT NULL,
        sealed BLOB NOT NULL,
        updated REAL NOT NULL,
        PRIMARY KEY (name, user)
    );
    CREATE TABLE shares (
        name TEXT NOT NULL,
        user TEXT NOT NULL,
        reader TEXT NOT NULL,       -- a user, or 'everyone'
        PRIMARY KEY (name, user, reader)
    ) WITHOUT ROWID;
    CREATE TABLE logins (
        serial INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL,
        name TEXT NOT NULL,         -- an agent, or a kind of git server
        kind TEXT NOT NULL,         -- key or subscription
        base_url TEXT NOT NULL,
        username TEXT NOT NULL,
        sealed BLOB NOT NULL,
        made REAL NOT NULL,
        renewed REAL,
        UNIQUE (user, name, base_url)
    );
    CREATE TABLE agents (
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        declaration TEXT,           -- NULL for one that comes with Moorage
        installed INTEGER NOT NULL DEFAULT 0,
        registry TEXT NOT NULL DEFAULT '',
        node_mirror TEXT NOT NULL DEFAULT '',
        PRIMARY KEY (user, name)
    );
    CREATE TABLE mcp_servers (
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        sealed BLOB NOT NULL,
        updated REAL NOT NULL,
        PRIMARY KEY (user, name)
    );
    CREATE TABLE tokens (
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        hash TEXT NOT NULL UNIQUE,
        scope TEXT NOT NULL,
        created REAL NOT NULL,
        expires REAL NOT NULL,
        PRIMARY KEY (user, name)
    );
    CREATE TABLE notices (          -- for the webhook
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL,
        time REAL NOT NULL,
        type TEXT NOT NULL,
        data TEXT NOT NULL
    );
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY AUTOINCREMENT,   -- in `refs`, minus this stands for the session
        id TEXT NOT NULL UNIQUE,
        key TEXT NOT NULL,
        user TEXT NOT NULL,
        agent TEXT NOT NULL,
        title TEXT NOT NULL,
        charter TEXT NOT NULL,
        seat TEXT NOT NULL DEFAULT 'host',
        origin TEXT NOT NULL,       -- the client's; opaque here
        created REAL NOT NULL,
        active REAL NOT NULL,
        node TEXT,                  -- where its workspace is
        pinned INTEGER NOT NULL DEFAULT 0,  -- an earlier stay may have made one there,
        made INTEGER NOT NULL DEFAULT 0,    -- or is known to have
        steps TEXT NOT NULL,
        furnished INTEGER NOT NULL DEFAULT 0,
        trouble TEXT NOT NULL DEFAULT '',   -- why the next step failed
        conversation TEXT NOT NULL DEFAULT '',
        interrupt INTEGER NOT NULL DEFAULT 0,
        input_tokens INTEGER NOT NULL DEFAULT 0,
        output_tokens INTEGER NOT NULL DEFAULT 0,
        cached_tokens INTEGER NOT NULL DEFAULT 0,
        seconds REAL NOT NULL DEFAULT 0,
        entries INTEGER NOT NULL DEFAULT 0,
        bytes INTEGER NOT NULL DEFAULT 0,
        inherited INTEGER NOT NULL DEFAULT 0,   -- how many entries a fork began with
        recordings INTEGER NOT NULL DEFAULT 0,  -- ever, so no number recurs
        stay INTEGER UNIQUE,        -- the batch that it runs as. The rest is of that stay, or of the last.
        attempt TEXT,
        stored INTEGER NOT NULL DEFAULT 0,  -- how many of that attempt's reports
        ready INTEGER NOT NULL DEFAULT 0,
        tokens_before INTEGER NOT NULL DEFAULT 0,
        seconds_before REAL NOT NULL DEFAULT 0,
        ending TEXT NOT NULL DEFAULT '',    -- why it is to stop, or did
        failed INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX sessions_by_user ON sessions (user);
    CREATE INDEX sessions_by_seat ON sessions (seat) WHERE seat != 'host';
    CREATE TABLE session_readers (
        session INTEGER NOT NULL,
        reader TEXT NOT NULL,       -- a user, or 'everyone'
        PRIMARY KEY (session, reader)
    ) WITHOUT ROWID;
    CREATE TABLE prompts (
        session INTEGER NOT NULL,
        number INTEGER NOT NULL,
        key TEXT NOT NULL,
        text TEXT NOT NULL,         -- as JSON
        submitted REAL NOT NULL,
        entry INTEGER,              -- where its turn starts in the transcript
        ended REAL,
        reason TEXT,
        detail TEXT NOT NULL DEFAULT '',
        PRIMARY KEY (session, number)
    );
    CREATE UNIQUE INDEX prompts_by_key ON prompts (session, key);
    CREATE INDEX prompts_open ON prompts (session, number) WHERE ended IS NULL;
    CREATE TABLE transcript (
        session INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        time REAL NOT NULL,
        kind TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (session, seq)
    );
    CREATE TABLE snapshots (
        number INTEGER PRIMARY KEY,
        session INTEGER,            -- NULL once it is kept only for forks to unpack
        name TEXT NOT NULL,
        key TEXT NOT NULL,
        taken REAL NOT NULL,
        digest TEXT NOT NULL,
        size INTEGER NOT NULL,
        unpacked INTEGER NOT NULL,
        format INTEGER NOT NULL,
        mark TEXT NOT NULL,
        UNIQUE (session, name)
    );
    CREATE TABLE discards (         -- workspaces that their nodes have yet to remove
        node TEXT NOT NULL,
        session TEXT NOT NULL,
        PRIMARY KEY (node, session)
    ) WITHOUT ROWID;
    CREATE TABLE facts (
        name TEXT PRIMARY KEY,
        value TEXT NOT NULL
    );
    CREATE TABLE ledger (
        seq INTEGER PRIMARY KEY,
        entry TEXT NOT NULL,
        hash TEXT NOT NULL
    );
    CREATE TABLE images (           -- in `refs`, 0 stands for them all
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        user TEXT NOT NULL,
        image TEXT NOT NULL,
        made REAL NOT NULL,
        batch TEXT,                 -- the id of the build that made it
        PRIMARY KEY (kind, name)
    );
    CREATE TABLE recordings (
        session INTEGER NOT NULL,
        number INTEGER NOT NULL,
        started REAL NOT NULL,
        prompt INTEGER,             -- NULL for a person's control
        width INTEGER NOT NULL,
        height INTEGER NOT NULL,
        format INTEGER NOT NULL,
        open INTEGER NOT NULL DEFAULT 1,            -- further pieces belong to it
        pieces INTEGER NOT NULL DEFAULT 0,
        cost INTEGER NOT NULL DEFAULT 0,            -- towards the session's limit
        whole_pieces INTEGER NOT NULL DEFAULT 0,    -- this and the rest: up to its last whole frame
        frames INTEGER NOT NULL DEFAULT 0,
        milliseconds INTEGER NOT NULL DEFAULT 0,
        bytes INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (session, number)
    ) WITHOUT ROWID;
    CREATE TABLE recording_pieces (
        session INTEGER NOT NULL,
        recording INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (session, recording, seq)
    );
    CREATE TABLE modules (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        versions INTEGER NOT NULL DEFAULT 0,    -- ever, so no number recurs
        approved TEXT               -- the declaration whose grants an admin last approved
    );
    CREATE TABLE module_versions (
        digest TEXT PRIMARY KEY,    -- of the manifest of its files
        module INTEGER NOT NULL,
        number INTEGER NOT NULL,
        declaration TEXT NOT NULL,
        files INTEGER NOT NULL,
        size INTEGER NOT NULL,
        user TEXT NOT NULL,
        installed REAL NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting',
        node TEXT,                  -- where it is tried
        approver TEXT,              -- NULL if it widened nothing
        promotion INTEGER,          -- its place among those that were made current
        UNIQUE (module, number)
    );
    CREATE INDEX module_versions_live ON module_versions (state) WHERE state IN ('current', 'trial');
    CREATE TABLE doctors (
        node TEXT NOT NULL,
        version TEXT NOT NULL,
        instance TEXT NOT NULL,     -- the start of the node that it holds for
        time REAL NOT NULL,
        batch INTEGER,              -- NULL if the node's offer was enough to go by
        reason TEXT,                -- NULL until it has answered, and empty if the node is able
        found TEXT NOT NULL DEFAULT '{}',   -- the versions of tools
        PRIMARY KEY (node, version)
    ) WITHOUT ROWID;
    CREATE INDEX doctors_by_version ON doctors (version);
    CREATE INDEX doctors_at_work ON doctors (batch) WHERE reason IS NULL;
    CREATE TABLE streams (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        errand TEXT,                -- the key of the one in the body
        held INTEGER NOT NULL,      -- it waits for its user
        body TEXT NOT NULL
    );
    CREATE TABLE tasks (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        stream TEXT NOT NULL,
        key TEXT NOT NULL UNIQUE,
        title TEXT NOT NULL,
        state TEXT NOT NULL,
        changed REAL NOT NULL,      -- when the state did
        errand TEXT,
        head TEXT,                  -- the id of its commit
        kept INTEGER NOT NULL DEFAULT 1,    -- it still has its sessions and files
        account TEXT,               -- a copy of the ledger's entry for its landing
        body TEXT NOT NULL
    );
    CREATE INDEX tasks_by_state ON tasks (stream, state, changed);
    CREATE INDEX tasks_on_errands ON tasks (errand) WHERE errand IS NOT NULL;
    CREATE INDEX tasks_by_head ON tasks (head);
    CREATE TABLE task_events (
        task INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        time REAL NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (task, seq)
    );
    CREATE TABLE pools (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        removed INTEGER NOT NULL DEFAULT 0, -- it stays until its allocations have ended
        definition TEXT NOT NULL,
        standing TEXT NOT NULL
    );
    CREATE TABLE allocations (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        pool INTEGER NOT NULL,
        code TEXT UNIQUE,           -- the hash of its join code
        node TEXT,                  -- while that is a member
        ended INTEGER NOT NULL DEFAULT 0,
        body TEXT NOT NULL
    );
    CREATE INDEX allocations_by_node ON allocations (node) WHERE node IS NOT NULL;

    -- The rest is for readers. None of it costs anything for a short job that succeeds.
    CREATE INDEX batches_unsuccessful ON batches (number) WHERE failed + cancelled + lost > 0;
    CREATE INDEX jobs_failed ON jobs (batch, position) WHERE state = 'failed';
    CREATE INDEX jobs_lost ON jobs (batch, position) WHERE state = 'lost';
    CREATE INDEX leases_running ON leases (batch, position, started) WHERE started IS NOT NULL;
    CREATE INDEX leases_by_node ON leases (node, started) WHERE started IS NOT NULL;
    CREATE INDEX ledger_acts ON ledger (seq) WHERE instr(entry, '"kind":"job.') = 0;
    CREATE TABLE causes (
        batch INTEGER NOT NULL,
        state TEXT NOT NULL,
        reason TEXT NOT NULL,
        exit_code INTEGER NOT NULL, -- -1 for none
        jobs INTEGER NOT NULL,
        example INTEGER NOT NULL,   -- a result
        lowest INTEGER NOT NULL,    -- none of those jobs has a lower position
        PRIMARY KEY (batch, state, reason, exit_code)
    ) WITHOUT ROWID;
    CREATE TABLE history (
        step INTEGER NOT NULL,      -- in seconds
        slot INTEGER NOT NULL,      -- the time, in steps
        sample TEXT NOT NULL,       -- the last one taken in that slot
        PRIMARY KEY (step, slot)
    ) WITHOUT ROWID;
    CREATE TABLE totals (           -- one row: sums over the batches that have arrived whole
        batches, unfinished, jobs, succeeded, failed, cancelled, lost,
        ever_succeeded, ever_failed, ever_cancelled, ever_lost  -- these never fall
    );
    INSERT INTO totals VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    CREATE TRIGGER batch_changed AFTER UPDATE OF state, succeeded, failed, cancelled, lost ON batches BEGIN
        UPDATE totals SET
            batches = batches + (old.state = 'open'),
            unfinished = unfinished + (new.state != 'done') - (old.state NOT IN ('open', 'done')),
            jobs = jobs + (old.state = 'open') * new.total,
            succeeded = succeeded + new.succeeded - old.succeeded,
            failed = failed + new.failed - old.failed,
            cancelled = cancelled + new.cancelled - old.cancelled,
            lost = lost + new.lost - old.lost,
            ever_succeeded = ever_succeeded + new.succeeded - old.succeeded,
            ever_failed = ever_failed + max(new.failed - old.failed, 0),
            ever_cancelled = ever_cancelled + max(new.cancelled - old.cancelled, 0),
            ever_lost = ever_lost + max(new.lost - old.lost, 0);
    END;
    CREATE TRIGGER batch_forgotten AFTER DELETE ON batches WHEN old.state = 'done' BEGIN
        UPDATE totals SET
            batches = batches - 1, jobs = jobs - old.total, succeeded = succeeded - old.succeeded,
            failed = failed - old.failed, cancelled = cancelled - old.cancelled, lost = lost - old.lost;
        DELETE FROM causes WHERE batch = old.number;
    END;
    """,
]
