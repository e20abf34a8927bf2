-- From here to the line "The changes" the script defines its tools. They vanish with the session.
SET LOCAL session_replication_role = replica;
SET LOCAL row_security = off;
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL lock_timeout = '30s';
SET LOCAL client_min_messages = warning;
SET LOCAL check_function_bodies = off;
SET LOCAL jit = off;
SET CONSTRAINTS ALL IMMEDIATE;

CREATE TEMP TABLE undo_run ON COMMIT DROP AS SELECT :'undo_xid'::xid AS xid, :'undo_skip_conflicts'::boolean AS skips,
    :'undo_equal_rows'::boolean AS takes_equal_rows;
CREATE TEMP TABLE undo_afterwards (statement text) ON COMMIT DROP;

CREATE OR REPLACE PROCEDURE pg_temp.undo_check_server(cluster bigint, database text, may_run boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    since integer := age((SELECT xid FROM undo_run));
BEGIN
    IF NOT may_run THEN
        RAISE 'this script reverses only a part of the transaction'
            USING HINT = 'Read the summary at its top. psql -v partial=on runs it all the same.';
    ELSIF cluster <> (SELECT system_identifier FROM pg_control_system()) THEN
        RAISE 'this script is for another cluster';
    ELSIF database <> current_database() THEN
        RAISE 'this script is for database %, not %', quote_ident(database), quote_ident(current_database())
            USING HINT = 'Name the database with psql -d.';
    ELSIF since <= 0 OR txid_status(txid_current() - since) <> 'committed' THEN
        RAISE 'transaction % has not committed on this server', (SELECT xid FROM undo_run);
    END IF;
    PERFORM set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout';
END $$;

-- Writes run with the session's search path, on which the functions in checks and indexes may rely.
CREATE OR REPLACE PROCEDURE pg_temp.undo_write(statement text)
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN EXECUTE statement; END $$;

-- Keeps other writers out. The replica role silences ordinary triggers and rules, and this silences the others. That
-- role also silences the check of a deferrable unique constraint, so this turns it back on.
CREATE OR REPLACE PROCEDURE pg_temp.undo_take(target regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    o record;
BEGIN
    EXECUTE format('LOCK TABLE ONLY %s IN EXCLUSIVE MODE', target);
    FOR o IN SELECT 'TRIGGER' AS kind, tgname AS name, tgenabled::text AS mode,
                    tgfoid = 'unique_key_recheck'::regproc AS is_needed
             FROM pg_trigger WHERE tgrelid = target
             UNION ALL SELECT 'RULE', rulename, ev_enabled::text, false FROM pg_rewrite WHERE ev_class = target LOOP
        CONTINUE WHEN o.is_needed = (o.mode IN ('A', 'R'));
        EXECUTE format('ALTER TABLE ONLY %s %s %s %I', target,
                       CASE WHEN o.is_needed THEN 'ENABLE ALWAYS' ELSE 'DISABLE' END, o.kind, o.name);
        INSERT INTO undo_afterwards VALUES (format('ALTER TABLE ONLY %s %s %s %I', target,
            CASE o.mode WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'O' THEN 'ENABLE'
                        ELSE 'DISABLE' END, o.kind, o.name));
    END LOOP;
END $$;

CREATE OR REPLACE PROCEDURE pg_temp.undo_release()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    next text;
BEGIN
    FOR next IN DELETE FROM undo_afterwards RETURNING statement LOOP
        EXECUTE next;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_columns(relation regclass) RETURNS name[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT attname FROM pg_attribute
                 WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attname <> 'wal-c' ORDER BY attnum)
$$;

-- Such as "t.a, t.b" for the pattern "t.%I".
CREATE OR REPLACE FUNCTION pg_temp.undo_list(pattern text, columns name[]) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_to_string(ARRAY(SELECT format(pattern, c) FROM unnest(columns) c), ', ')
$$;

-- Rows are compared as text, since not every type has an equality, and some call different values equal.
CREATE OR REPLACE FUNCTION pg_temp.undo_image(alias text, columns name[]) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(ROW(%s)::text COLLATE "C")', pg_temp.undo_list(alias || '.%I', columns))
$$;

CREATE OR REPLACE FUNCTION pg_temp.undo_operator(id oid) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = id
$$;

-- The table's best key among these columns, and the condition under which its row t and a saved row s share that key.
CREATE OR REPLACE FUNCTION pg_temp.undo_key(target regclass, among name[], OUT columns name[], OUT condition text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(attname ORDER BY k),
           string_agg(format('t.%I %s s.%1$I', attname, pg_temp.undo_operator(amopopr)), ' AND ')
    FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) k
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[k]
    LEFT JOIN pg_opclass c ON c.oid = indclass[k]
    LEFT JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
    WHERE indrelid = target AND indisunique AND indisvalid AND indpred IS NULL AND NOT indisexclusion
    GROUP BY indexrelid, indisprimary
    HAVING bool_and(coalesce(attnotnull AND attname = ANY (among) AND amopopr IS NOT NULL, false))
    ORDER BY indisprimary DESC, indexrelid LIMIT 1
$$;

-- An expression that names the row s of a table in a message.
CREATE OR REPLACE FUNCTION pg_temp.undo_label(target regclass, columns name[]) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%L || left(%s, 200)', format('%s (%s)=', target, pg_temp.undo_list('%I', columns)),
                  pg_temp.undo_image('s', columns))
$$;

-- Stops unless the table still has the saved columns, with their types.
CREATE OR REPLACE PROCEDURE pg_temp.undo_check_columns(target regclass, saved regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    changed name := (
        SELECT min(attname) FROM pg_attribute s WHERE attrelid = saved AND attname = ANY (pg_temp.undo_columns(saved))
        AND NOT EXISTS (SELECT FROM pg_attribute t WHERE t.attrelid = target
                        AND (t.attname, t.atttypid, t.atttypmod) = (s.attname, s.atttypid, s.atttypmod)));
BEGIN
    IF changed IS NOT NULL THEN
        RAISE 'column % of % has been dropped, renamed or given another type since', quote_ident(changed), target;
    END IF;
END $$;
