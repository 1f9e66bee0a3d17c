"""Events as signed webhooks: rows written with the event, and posted until the receiver answers 2xx."""
