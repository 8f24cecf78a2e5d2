"""Ray's replicas listen for gRPC on every address, and have no setting for it. In tests, they keep to loopback."""

from ray.serve._private import replica


def keep_to_loopback():
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
