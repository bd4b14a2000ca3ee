"""The coordinator's HTTPS interface. Each call carries the site's token."""

SITE = "/v1/site"  # GET gives the caller's name. DELETE says that it has the final consensus.
AGREEMENT = "/v1/agreement"
BULLETIN = "/v1/bulletin"  # With ?finished=R it waits for round R, and gives 204 if that is slow.
VOTE = "/v1/vote"  # PUT. 410 means that the round has closed.

# Shorter than the time after which firewalls and proxies drop a silent connection.
POLL_SECONDS = 20.0
