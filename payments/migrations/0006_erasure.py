from django.db import migrations

# Whole rows are compared, so a column that is added later cannot change either.
ALLOW_ONLY_ERASURE = """
    DROP TRIGGER ledger_is_append_only ON pay;
    CREATE TRIGGER ledger_is_append_only BEFORE DELETE ON pay
        FOR EACH STATEMENT EXECUTE FUNCTION refuse_ledger_change();
    CREATE TRIGGER ledger_changes_only_by_erasure BEFORE UPDATE ON pay FOR EACH ROW
        WHEN (NOT (
            NEW.user_id ~ '^erased-[0-9a-f]{32}$' AND OLD.user_id !~ '^erased-[0-9a-f]{32}$'
            AND NEW.idempotency_key IS NULL
            AND to_jsonb(NEW) - 'user_id' - 'idempotency_key' = to_jsonb(OLD) - 'user_id' - 'idempotency_key'
        ))
        EXECUTE FUNCTION refuse_ledger_change();
"""

ALLOW_NOTHING = """
    DROP TRIGGER ledger_changes_only_by_erasure ON pay;
    DROP TRIGGER ledger_is_append_only ON pay;
    CREATE TRIGGER ledger_is_append_only BEFORE UPDATE OR DELETE ON pay
        FOR EACH STATEMENT EXECUTE FUNCTION refuse_ledger_change();
"""


class Migration(migrations.Migration):
    dependencies = [("payments", "0005_card_payments")]

    operations = [migrations.RunSQL([ALLOW_ONLY_ERASURE], [ALLOW_NOTHING])]
