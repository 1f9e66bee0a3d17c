def sessions_of(account, order_sn):
    """The Checkout Sessions that the stand-in's account holds for an order, oldest first."""
    with account.lock:
        sessions = account.objects["checkout.session"].values()
        return [each for each in sessions if each["client_reference_id"] == order_sn]
