-- Applied at every start, in one transaction. The lock lets several instances start at once.
SELECT pg_advisory_xact_lock(0);

CREATE TABLE IF NOT EXISTS accounts (
    user_id text PRIMARY KEY,
    balance numeric NOT NULL CHECK (balance >= 0)
);

-- At most one row an order: its successful charge, or the marker of a reversal that came first.
CREATE TABLE IF NOT EXISTS payments (
    order_sn uuid PRIMARY KEY,
    state text NOT NULL CHECK (state IN ('charged', 'refunded', 'voided')),
    user_id text NOT NULL,
    amount numeric NOT NULL,
    payment_ref uuid
);

-- The answer to every pay request, declines too. Never purge it: a repeat may come at any time.
CREATE TABLE IF NOT EXISTS outcomes (
    order_sn uuid,
    attempt integer,
    result jsonb NOT NULL,
    PRIMARY KEY (order_sn, attempt)
);

-- Every numbered refund, failed ones too, for the same reason.
CREATE TABLE IF NOT EXISTS refunds (
    order_sn uuid,
    number integer,
    amount numeric NOT NULL,
    failure text,
    PRIMARY KEY (order_sn, number)
);

CREATE TABLE IF NOT EXISTS dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue text NOT NULL,
    body bytea NOT NULL,
    cause text NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now()
);
