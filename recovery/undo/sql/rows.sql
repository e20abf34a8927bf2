
-- Each change to a row has a number, in the column "wal-c". The row as it was is in a table undo_old_N, and the row as
-- the transaction left it is in a table undo_new_N. An inserted row has only the second, and a deleted one the first.
-- A column that is dropped and added again changes a table's rows without writing them, so they keep their xmin.
CREATE TEMP TABLE undo_tables (
    target regclass, root regclass, old regclass, new regclass, is_whole boolean, keeps_xmin boolean, label text)
    ON COMMIT DROP;
CREATE TEMP TABLE undo_xids (xid xid) ON COMMIT DROP; -- of the transaction and its subtransactions
CREATE TEMP TABLE undo_places (change bigint PRIMARY KEY, place tid, is_own boolean DEFAULT true) ON COMMIT DROP;
CREATE TEMP TABLE undo_conflicts (change bigint, description text, is_fresh boolean DEFAULT true) ON COMMIT DROP;

-- Notes as conflicts the saved rows s that meet the condition.
CREATE OR REPLACE PROCEDURE pg_temp.undo_note(label text, saved regclass, condition text, reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('INSERT INTO undo_conflicts SELECT s."wal-c", %s || %L FROM %s s WHERE %s',
                   label, ' ' || reason, saved, condition);
END $$;

-- Leaves out the rows that the transaction wrote without changing them.
CREATE OR REPLACE PROCEDURE pg_temp.undo_drop_unchanged(x record)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format($q$
        WITH o AS (SELECT "wal-c" AS change, %3$s AS image, %4$s AS pair FROM %1$s s),
             n AS (SELECT "wal-c" AS change, %3$s AS image, %4$s AS pair FROM %2$s s),
             same AS (SELECT o.change AS old, n.change AS new FROM o JOIN n USING (image, pair)),
             gone AS (DELETE FROM %1$s WHERE "wal-c" IN (SELECT old FROM same))
        DELETE FROM %2$s WHERE "wal-c" IN (SELECT new FROM same)$q$,
        x.old, x.new, pg_temp.undo_image('s', pg_temp.undo_columns(x.new)),
        CASE WHEN x.is_whole THEN format('row_number() OVER (PARTITION BY %s)',
                                         pg_temp.undo_image('s', pg_temp.undo_columns(x.new))) ELSE '"wal-c"' END);
END $$;

-- Finds where the rows that the transaction left are now. Without a key, only its xmin tells such a row from an equal
-- one of somebody else's. A newer one may be the same row written again, so it can be taken on request.
CREATE OR REPLACE PROCEDURE pg_temp.undo_find(x record)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns name[] := pg_temp.undo_columns(x.new);
    key record;
    naming text;
    since integer := age((SELECT xid FROM undo_run));
    saved text := pg_temp.undo_image('s', columns);
    present text := pg_temp.undo_image('t', columns);
BEGIN
    SELECT * INTO key FROM pg_temp.undo_key(x.target, columns);
    naming := pg_temp.undo_label(x.target, coalesce(key.columns, columns));
    UPDATE undo_tables SET label = naming WHERE target = x.target;
    IF key.columns IS NOT NULL THEN
        EXECUTE format('INSERT INTO undo_places SELECT s."wal-c", t.ctid FROM %s s JOIN ONLY %s t ON %s WHERE %s = %s',
                       x.new, x.target, key.condition, saved, present);
    ELSE
        EXECUTE format($q$
            INSERT INTO undo_places SELECT change, place, is_own
            FROM (SELECT s."wal-c" AS change, %3$s AS image, row_number() OVER (PARTITION BY %3$s) FROM %1$s s) s
            JOIN (SELECT t.ctid AS place, %4$s AS image, own.xid IS NOT NULL OR %6$L AS is_own,
                         row_number() OVER (PARTITION BY %4$s ORDER BY own.xid IS NULL)
                  FROM ONLY %2$s t LEFT JOIN undo_xids own ON own.xid = t.xmin
                  WHERE (age(t.xmin) BETWEEN 0 AND %5$s OR %6$L) AND %4$s IN (SELECT %3$s FROM %1$s s)) t
            USING (image, row_number)$q$,
            x.new, x.target, saved, present, since, x.keeps_xmin);
        IF NOT (SELECT takes_equal_rows FROM undo_run) THEN
            CALL pg_temp.undo_note(naming, x.new, 's."wal-c" IN (SELECT change FROM undo_places WHERE NOT is_own)',
                'is gone, but another transaction wrote an equal row, which psql -v equal_rows=on would take for it');
        END IF;
        -- No key would refuse a row that somebody has put back already, perhaps with this very script.
        CALL pg_temp.undo_note(naming, x.old, format($q$
            NOT EXISTS (SELECT FROM %1$s n WHERE n."wal-c" = s."wal-c") AND EXISTS (
                SELECT FROM ONLY %2$s t WHERE %3$s = %4$s AND age(t.xmin) BETWEEN 0 AND %5$s
                AND NOT EXISTS (SELECT FROM %1$s n JOIN undo_places p ON p.change = n."wal-c"
                                WHERE p.place = t.ctid))$q$,
            x.new, x.target, saved, present, since - 1),
            'seems to be back already, since an equal row has been written');
    END IF;
    CALL pg_temp.undo_note(naming, x.new, 'NOT EXISTS (SELECT FROM undo_places p WHERE p.change = s."wal-c")',
                           'has been changed or deleted since');
END $$;

-- Deletes the rows that the transaction left, where their saved rows s meet the condition.
CREATE OR REPLACE PROCEDURE pg_temp.undo_delete(x record, condition text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added name[] := ARRAY(SELECT unnest(pg_temp.undo_columns(x.target))
                          EXCEPT SELECT unnest(pg_temp.undo_columns(x.old)));
BEGIN
    IF added <> '{}' THEN
        CALL pg_temp.undo_note(x.label, x.new, format(
            '%s AND EXISTS (SELECT FROM undo_places p JOIN ONLY %s t ON t.ctid = p.place '
            'WHERE p.change = s."wal-c" AND num_nonnulls(%s) > 0)',
            condition, x.target, pg_temp.undo_list('t.%I', added)),
            'has a value in a column that has been added since');
    END IF;
    EXECUTE format('DELETE FROM ONLY %s t USING %s s JOIN undo_places p ON p.change = s."wal-c" '
                   'WHERE t.ctid = p.place AND %s', x.target, x.new, condition);
END $$;

-- Inserts the old rows with these numbers. If other rows are in the way, it halves the range to find out for which.
CREATE OR REPLACE PROCEDURE pg_temp.undo_insert_range(x record, statement text, low bigint, high bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacle text;
BEGIN
    BEGIN
        CALL pg_temp.undo_write(format('%s WHERE s."wal-c" BETWEEN %s::int8 AND %s::int8', statement, low, high));
        RETURN;
    EXCEPTION WHEN unique_violation OR exclusion_violation THEN
        GET STACKED DIAGNOSTICS obstacle = CONSTRAINT_NAME;
    END;
    IF low = high THEN
        CALL pg_temp.undo_note(x.label, x.old, 's."wal-c" = ' || low,
                               format('collides with a newer row in %I', obstacle));
    ELSIF (SELECT skips FROM undo_run) OR (SELECT count(*) FROM undo_conflicts) <= 20 THEN
        CALL pg_temp.undo_insert_range(x, statement, low, (low + high) / 2);
        CALL pg_temp.undo_insert_range(x, statement, (low + high) / 2 + 1, high);
    END IF;
END $$;

-- Sets updated rows back in place. Where that cannot be done, as when rows have swapped unique values, it takes all
-- the new rows out before it puts the old ones in.
CREATE OR REPLACE PROCEDURE pg_temp.undo_reverse(x record)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored name[];
    settable name[];
    fixed name[];
    insertion text;
    unpaired text := 'NOT EXISTS (SELECT FROM %s other WHERE other."wal-c" = s."wal-c")';
    in_place boolean;
    low bigint;
    high bigint;
BEGIN
    SELECT array_agg(attname), array_agg(attname) FILTER (WHERE attidentity <> 'a'),
           array_agg(attname) FILTER (WHERE attidentity = 'a')
    INTO stored, settable, fixed
    FROM pg_attribute WHERE attrelid = x.target AND attgenerated = '' AND attname = ANY (pg_temp.undo_columns(x.old));
    insertion := format('INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s s', x.target,
        '(' || nullif(pg_temp.undo_list('%I', stored), '') || ')', pg_temp.undo_list('s.%I', stored), x.old);
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s o JOIN %s n USING ("wal-c") WHERE %s <> %s)', x.old, x.new,
                   pg_temp.undo_image('o', fixed), pg_temp.undo_image('n', fixed)) INTO in_place;
    IF in_place THEN
        BEGIN
            CALL pg_temp.undo_delete(x, format(unpaired, x.old));
            IF settable IS NOT NULL THEN
                CALL pg_temp.undo_write(format(
                    'UPDATE ONLY %s t SET %s FROM %s s, %s n, undo_places p '
                    'WHERE n."wal-c" = s."wal-c" AND p.change = s."wal-c" AND t.ctid = p.place',
                    x.target, pg_temp.undo_list('%I = s.%1$I', settable), x.old, x.new));
            END IF;
            CALL pg_temp.undo_write(insertion || ' WHERE ' || format(unpaired, x.new));
            RETURN;
        EXCEPTION WHEN unique_violation OR exclusion_violation THEN
            NULL;
        END;
    END IF;
    CALL pg_temp.undo_delete(x, 'true');
    EXECUTE format('CREATE INDEX ON %s ("wal-c")', x.old);
    EXECUTE format('SELECT coalesce(min("wal-c"), 0), coalesce(max("wal-c"), 0) FROM %s', x.old) INTO low, high;
    CALL pg_temp.undo_insert_range(x, insertion, low, high);
END $$;

-- The replica role checks no foreign keys, so no order of writes can fail, and no cascade can reach a later row.
-- This checks them once all is written: rows that are back must have their parents, and those that went no children.
CREATE OR REPLACE PROCEDURE pg_temp.undo_check_references(x record)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family regclass[] := x.target || ARRAY(SELECT relid FROM pg_partition_ancestors(x.target));
    saved name[] := pg_temp.undo_columns(x.new);
    f record;
BEGIN
    FOR f IN SELECT k.conname, k.conrelid::regclass AS child, k.confrelid::regclass AS parent, e.*,
                    (SELECT 'ONLY' FROM pg_class WHERE oid = conrelid AND relkind <> 'p') AS child_only,
                    (SELECT 'ONLY' FROM pg_class WHERE oid = confrelid AND relkind <> 'p') AS parent_only,
                    to_jsonb(k) ->> 'conperiod' = 'true' AS has_period
             FROM pg_constraint k, LATERAL (
                 SELECT array_agg(c.attname) AS referring, array_agg(p.attname) AS referred,
                        bool_or(c.attname <> ALL (saved) AND NOT c.atthasdef) AS stays_null,
                        string_agg(format('t.%I %s s.%I', p.attname, pg_temp.undo_operator(op), c.attname), ' AND ')
                            AS is_parent,
                        string_agg(format('s.%I %s t.%I', p.attname, pg_temp.undo_operator(op), c.attname), ' AND ')
                            AS is_child,
                        string_agg(format('t.%I %s s.%1$I', p.attname, pg_temp.undo_operator(own)), ' AND ') AS is_same
                 FROM unnest(conkey, confkey, conpfeqop, conppeqop) AS u (child_column, parent_column, op, own)
                 JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, child_column)
                 JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, parent_column)) e
             WHERE contype = 'f' AND conparentid = 0 AND (conrelid = ANY (family) OR confrelid = ANY (family))
             AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false' LOOP
        IF f.has_period OR (f.child = ANY (family) AND NOT f.stays_null AND NOT f.referring <@ saved)
                        OR (f.parent = ANY (family) AND NOT f.referred <@ saved) THEN
            RAISE 'this script cannot check foreign key % of %', quote_ident(f.conname), f.child
                USING HINT = 'Drop the foreign key, run the script, and add the key again.';
        END IF;
        IF f.child = ANY (family) AND NOT f.stays_null THEN
            CALL pg_temp.undo_note(x.label, x.old, format(
                'num_nulls(%s) = 0 AND NOT EXISTS (SELECT FROM %s n WHERE n."wal-c" = s."wal-c" AND %s = %s) '
                'AND (SELECT true FROM %s %s t WHERE %s LIMIT 1 FOR KEY SHARE) IS NULL',
                pg_temp.undo_list('s.%I', f.referring), x.new, pg_temp.undo_image('n', f.referring),
                pg_temp.undo_image('s', f.referring), f.parent_only, f.parent, f.is_parent),
                format('refers through %I to a row of %s that is gone', f.conname, f.parent));
        END IF;
        IF f.parent = ANY (family) THEN
            CALL pg_temp.undo_note(x.label, x.new, format(
                'NOT EXISTS (SELECT FROM %s %s t WHERE %s) AND EXISTS (SELECT FROM %s %s t WHERE %s)',
                f.parent_only, f.parent, f.is_same, f.child_only, f.child, f.is_child),
                format('is referred to through %I by a row of %s that stays', f.conname, f.child));
        END IF;
    END LOOP;
END $$;

-- Whether none of the rows that the transaction left is there, and all the old ones are.
CREATE OR REPLACE FUNCTION pg_temp.undo_is_done() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    x record;
    columns name[];
    is_done boolean := NOT EXISTS (SELECT FROM undo_places);
BEGIN
    FOR x IN SELECT * FROM undo_tables LOOP
        EXIT WHEN NOT is_done;
        columns := pg_temp.undo_columns(x.old);
        EXECUTE format('SELECT count(*) = 0 FROM %s s WHERE NOT EXISTS (SELECT FROM ONLY %s t WHERE %s AND %s = %s)',
                       x.old, x.target, coalesce((pg_temp.undo_key(x.target, columns)).condition, 'true'),
                       pg_temp.undo_image('s', columns), pg_temp.undo_image('t', columns)) INTO is_done;
    END LOOP;
    RETURN is_done;
END $$;

-- Stops at the conflicts that have been noted, or else gives up the changes that they are about.
CREATE OR REPLACE PROCEDURE pg_temp.undo_settle()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first text[] := ARRAY(SELECT description FROM undo_conflicts WHERE is_fresh ORDER BY change LIMIT 21);
    x record;
BEGIN
    IF first = '{}' THEN
        RETURN;
    ELSIF NOT (SELECT skips FROM undo_run) THEN
        RAISE E'nothing was undone, because later work is in the way:\n%', array_to_string(first[1:20], E'\n')
            || CASE WHEN cardinality(first) > 20 THEN E'\nand more' ELSE '' END
            USING HINT = CASE WHEN pg_temp.undo_is_done()
                THEN 'All the rows are already as they were before the transaction. Has this script run before?'
                ELSE 'psql -v skip_conflicts=on leaves such rows as they are, and undoes the rest.' END;
    END IF;
    FOR x IN SELECT unnest(ARRAY[old, new]) AS saved FROM undo_tables LOOP
        EXECUTE format('DELETE FROM %s WHERE "wal-c" IN (SELECT change FROM undo_conflicts WHERE is_fresh)', x.saved);
    END LOOP;
    FOR x IN SELECT DISTINCT ON (change) description FROM undo_conflicts WHERE is_fresh ORDER BY change LOOP
        RAISE WARNING 'skipped: %', x.description;
    END LOOP;
    UPDATE undo_conflicts SET is_fresh = false WHERE is_fresh;
END $$;

-- A skipped change can be in the way of another, so the writes are rolled back and tried again until none conflicts.
CREATE OR REPLACE PROCEDURE pg_temp.undo_rows()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    x record;
    fresh undo_conflicts[];
BEGIN
    ANALYZE undo_xids;
    FOR x IN SELECT * FROM undo_tables LOOP
        EXECUTE format('ANALYZE %s ("wal-c"), %s ("wal-c")', x.old, x.new);
        CALL pg_temp.undo_drop_unchanged(x);
    END LOOP;
    FOR x IN SELECT * FROM undo_tables ORDER BY target LOOP
        CALL pg_temp.undo_take(x.target);
        CALL pg_temp.undo_check_columns(x.target, x.old);
        IF x.root <> coalesce(pg_partition_root(x.target), x.target) THEN
            RAISE '% has been attached or detached since', x.target;
        END IF;
        CALL pg_temp.undo_find(x);
    END LOOP;
    ANALYZE undo_places;
    LOOP
        CALL pg_temp.undo_settle();
        BEGIN
            FOR x IN SELECT * FROM undo_tables LOOP
                CALL pg_temp.undo_reverse(x);
            END LOOP;
            FOR x IN SELECT * FROM undo_tables WHERE NOT EXISTS (SELECT FROM undo_conflicts WHERE is_fresh) LOOP
                CALL pg_temp.undo_check_references(x);
            END LOOP;
            fresh := ARRAY(SELECT c FROM undo_conflicts c WHERE is_fresh);
            EXIT WHEN cardinality(fresh) = 0;
            RAISE SQLSTATE 'WC001';
        EXCEPTION WHEN SQLSTATE 'WC001' THEN
            INSERT INTO undo_conflicts SELECT * FROM unnest(fresh);
        END;
    END LOOP;
    CALL pg_temp.undo_release();
END $$;
