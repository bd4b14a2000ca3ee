"""TLS, invitations and framed messages."""
