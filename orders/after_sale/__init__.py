"""What happens to a paid order: adjustments, returns and refunds."""
