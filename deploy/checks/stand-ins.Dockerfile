# In place of images that an engine without a network cannot pull. conftest.py imports the bases.

FROM imported-debian AS base
# The environment keeps the path that it has outside, which may be under /root.
RUN chmod 755 /root

FROM base AS prometheus
RUN install -d --owner nobody /prometheus
USER nobody
ENTRYPOINT ["prometheus"]

FROM imported-debian-with-cache AS build
RUN chmod 755 /root
