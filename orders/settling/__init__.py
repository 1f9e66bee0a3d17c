"""From a placed order to a final one: the results of payments, the timers, and what a buyer or a shop asks."""
