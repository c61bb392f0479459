-- Notes which tags each change to a table outdates, in the transaction that makes the change.
-- For a table `albums` with the key `id`, this purges the tags `albums` and `album:ID`:
--
--   CREATE TRIGGER herdgate AFTER INSERT OR UPDATE OR DELETE ON albums
--     FOR EACH ROW EXECUTE FUNCTION herdgate_purge('albums', 'album:', 'id');
--   CREATE TRIGGER herdgate_truncate AFTER TRUNCATE ON albums EXECUTE FUNCTION herdgate_purge();

CREATE TABLE IF NOT EXISTS herdgate_outbox (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  purge jsonb NOT NULL
);

CREATE OR REPLACE FUNCTION herdgate_purge() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    INSERT INTO herdgate_outbox (purge) VALUES ('{"all": true}');
  ELSE
    -- Both keys, since an update may change it. In quotes, a tag is taken as it is.
    INSERT INTO herdgate_outbox (purge)
      SELECT jsonb_build_object('tags', to_jsonb(TG_ARGV[0]) || jsonb_agg(DISTINCT '"' || TG_ARGV[1] || key || '"'))
      FROM (VALUES (to_jsonb(OLD) ->> TG_ARGV[2]), (to_jsonb(NEW) ->> TG_ARGV[2])) AS keys (key)
      WHERE key IS NOT NULL;
  END IF;
  RETURN NULL;
END
$$;
