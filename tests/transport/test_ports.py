import socket

from fedaudit.processes import free_port


def test_a_free_port_is_not_given_out_again_and_a_server_can_have_it():
    """Without the hold on each, some of 500 would repeat, and a SuperLink could take its gateway's port."""
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[0])).close()
