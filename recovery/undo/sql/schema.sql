
-- Takes away what default privileges have granted on a relation that was just made again. Its own grants follow.
CREATE OR REPLACE PROCEDURE pg_temp.undo_default_grants(target regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    receiver text;
BEGIN
    FOR receiver IN SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
                    FROM pg_class, aclexplode(relacl) WHERE oid = target AND grantee <> relowner LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', target, receiver);
    END LOOP;
END $$;

-- The same for the functions, types and schemas that have been made again, and for what an extension has made.
CREATE OR REPLACE PROCEDURE pg_temp.undo_other_default_grants()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    favoured oid[] := ARRAY(SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl
                            WHERE pg_get_userbyid(defaclrole) = current_user);
    o record;
BEGIN
    FOR o IN SELECT kind, (pg_identify_object(catalog, id, 0)).identity,
                    (SELECT string_agg(DISTINCT grantee::regrole::text, ', ') FROM aclexplode(acl)
                     WHERE grantee = ANY (favoured) AND grantee NOT IN (0, owner)) AS receivers,
                    EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (catalog, id, 'e')) AS is_member
             FROM (SELECT 'ROUTINE', tableoid, oid, xmin, proacl, proowner FROM pg_proc
                   UNION ALL SELECT 'TYPE', tableoid, oid, xmin, typacl, typowner FROM pg_type
                   UNION ALL SELECT 'TABLE', tableoid, oid, xmin, relacl, relowner FROM pg_class
                   UNION ALL SELECT 'SCHEMA', tableoid, oid, xmin, nspacl, nspowner FROM pg_namespace
                             WHERE nspname <> 'public') AS objects (kind, catalog, id, writer, acl, owner)
             WHERE age(writer) = 0 AND acl IS NOT NULL LOOP
        IF o.receivers IS NOT NULL AND (o.is_member OR o.kind <> 'TABLE') THEN
            EXECUTE format('REVOKE ALL ON %s %s FROM %s', o.kind, o.identity, o.receivers);
        END IF;
        IF NOT o.is_member AND o.kind <> 'TABLE' THEN
            EXECUTE format(CASE o.kind WHEN 'SCHEMA' THEN 'REVOKE ALL ON %s %s FROM PUBLIC'
                                       ELSE 'GRANT ALL ON %s %s TO PUBLIC' END, o.kind, o.identity);
        END IF;
    END LOOP;
END $$;

-- Moves a sequence on to the number that it had reached, and never back.
CREATE OR REPLACE PROCEDURE pg_temp.undo_advance(target regclass, reached bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('SELECT setval($1, $2) FROM %s, pg_sequence WHERE seqrelid = $1 '
                   'AND ($2::numeric - last_value) * seqincrement >= 0', target) USING target, reached;
END $$;

CREATE TEMP TABLE undo_filled (relation regclass) ON COMMIT DROP;

-- Gives columns that were just added again their saved values, by key. Newer rows get the columns' defaults.
CREATE OR REPLACE PROCEDURE pg_temp.undo_fill(target regclass, saved regclass, key_size integer)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns name[] := (pg_temp.undo_columns(saved))[key_size + 1:];
    key record;
    newer bigint;
    gone bigint;
BEGIN
    SELECT * INTO key FROM pg_temp.undo_key(target, (pg_temp.undo_columns(saved))[:key_size]);
    IF cardinality(key.columns) IS DISTINCT FROM key_size THEN
        RAISE '% has lost the key by which its values were saved', target;
    END IF;
    CALL pg_temp.undo_take(target);
    CALL pg_temp.undo_check_columns(target, saved);
    EXECUTE format('ANALYZE %s', saved);
    EXECUTE format('SELECT (SELECT count(*) FROM ONLY %1$s) - n, (SELECT count(*) FROM %2$s) - n '
                   'FROM (SELECT count(*) AS n FROM ONLY %1$s t JOIN %2$s s ON %3$s) matched',
                   target, saved, key.condition) INTO newer, gone;
    IF newer > 0 OR gone > 0 THEN
        RAISE WARNING '% has % rows with newer keys, which get defaults, and % saved keys are no longer in it',
            target, newer, gone;
    END IF;
    CALL pg_temp.undo_write(format('UPDATE ONLY %s t SET %s FROM %s s WHERE %s', target,
                                   pg_temp.undo_list('%I = s.%1$I', columns), saved, key.condition));
    CALL pg_temp.undo_write(format('UPDATE ONLY %s t SET %s WHERE NOT EXISTS (SELECT FROM %s s WHERE %s)', target,
                                   pg_temp.undo_list('%I = DEFAULT', columns), saved, key.condition));
    CALL pg_temp.undo_release();
    INSERT INTO undo_filled VALUES (target);
END $$;

-- Gives such columns their defaults in the partitions for which no values were saved, such as newer ones.
CREATE OR REPLACE PROCEDURE pg_temp.undo_fill_others(parent regclass, columns name[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass;
BEGIN
    FOR target IN SELECT relid FROM pg_partition_tree(parent) JOIN pg_class ON oid = relid
                  WHERE relkind = 'r' AND relid NOT IN (SELECT relation FROM undo_filled) LOOP
        RAISE WARNING 'no values were saved for %, so its rows get defaults', target;
        CALL pg_temp.undo_take(target);
        CALL pg_temp.undo_write(format('UPDATE ONLY %s SET %s', target, pg_temp.undo_list('%I = DEFAULT', columns)));
        CALL pg_temp.undo_release();
    END LOOP;
END $$;

-- Makes such a column NOT NULL again, unless a newer row has no value for it.
CREATE OR REPLACE PROCEDURE pg_temp.undo_require(target regclass, required name, statement text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns name[] := pg_temp.undo_columns(target);
    lacking text;
BEGIN
    EXECUTE format('SELECT %s FROM %s s WHERE num_nulls(s.%I) > 0 LIMIT 1',
        pg_temp.undo_label(target, coalesce((pg_temp.undo_key(target, columns)).columns, columns)), target, required)
        INTO lacking;
    IF lacking IS NULL THEN
        EXECUTE statement;
    ELSIF (SELECT skips FROM undo_run) THEN
        RAISE WARNING 'skipped: NOT NULL on column %, for which % has no value', quote_ident(required), lacking;
    ELSE
        RAISE E'nothing was undone, because later work is in the way:\n% has no value for column %, which was NOT NULL',
            lacking, quote_ident(required) USING HINT = 'psql -v skip_conflicts=on lets the column hold nulls.';
    END IF;
END $$;
