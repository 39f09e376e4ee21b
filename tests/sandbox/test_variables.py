"""Which of the host's variables count as withheld from the tests."""

from fleet_agent.sandbox.variables import withheld


def test_the_hosts_certificate_files_are_not_what_a_test_lacks(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "/etc/company.pem")
    monkeypatch.setenv("SHOP_TOKEN", "1")
    assert "SHOP_TOKEN" in withheld([]) and "SSL_CERT_FILE" not in withheld([])
