"""`seckill demo`: one whole sale on throwaway servers."""
