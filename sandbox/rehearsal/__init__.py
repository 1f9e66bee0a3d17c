"""`seckill rehearse`: a practice sale against a running deployment, over its API alone."""
