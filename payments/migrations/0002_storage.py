from django.db import migrations

APPEND_ONLY = """
    CREATE FUNCTION refuse_ledger_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE EXCEPTION 'the ledger is append-only' USING ERRCODE = 'restrict_violation';
    END $$;
    CREATE TRIGGER ledger_is_append_only BEFORE UPDATE OR DELETE ON pay
        FOR EACH STATEMENT EXECUTE FUNCTION refuse_ledger_change();
"""


class Migration(migrations.Migration):
    dependencies = [("payments", "0001_initial")]

    operations = [
        migrations.RunSQL([APPEND_ONLY], "DROP FUNCTION refuse_ledger_change CASCADE"),
        # Room on the page for new balances, so that a charge touches no index of this table.
        migrations.RunSQL("ALTER TABLE users SET (fillfactor = 50)", "ALTER TABLE users RESET (fillfactor)"),
    ]
