from sandbox.embedded.proxy import Proxy as Proxy
