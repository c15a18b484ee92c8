"""The outbound address rule, as pure functions: nothing is looked up or connected to."""

import pytest

from greenroom.policy.addresses import AddressGuard, AddressRefused, is_public

NOT_PUBLIC = """127.0.0.1 127.1 0x7f.1 2130706433 0177.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1
    100.64.0.1 169.254.1.1 224.0.0.1 255.255.255.255 :: [::1] fe80::1 fd00::1 ff02::1
    ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 example.com"""
PUBLIC = "93.184.216.34 172.32.0.1 100.128.0.1 2606:2800::1 ::ffff:93.184.216.34"


def test_only_public_addresses_are_public_however_they_are_spelt():
    assert list(filter(is_public, f"{NOT_PUBLIC} {PUBLIC}".split())) == PUBLIC.split()


def test_one_private_address_spoils_a_name():
    AddressGuard().check("a.test", 443, ["93.184.216.34"])
    with pytest.raises(AddressRefused, match=r"--allow-host a\.test"):
        AddressGuard().check("a.test", 443, ["93.184.216.34", "10.0.0.1"])


@pytest.mark.parametrize("entry", ["DB.test.", "db.test:80", "10.0.0.1", "10.0.0.1:80"])
def test_an_allowed_host_opens_that_host_alone(entry):
    guard = AddressGuard([entry])
    guard.check("db.test", 80, ["10.0.0.1"])
    with pytest.raises(AddressRefused):
        guard.check("other.test", 80, ["10.0.0.2"])


def test_an_allowed_port_opens_that_port_alone():
    guard = AddressGuard(["[::1]:80"])
    guard.check("::1", 80, ["::1"])
    with pytest.raises(AddressRefused):
        guard.check("::1", 81, ["::1"])
