# docker build --file deploy/Dockerfile --tag gradsync .
# With --build-arg CUDA=1 it has CUDA's LibTorch and NCCL; the host brings the driver.
ARG BUILD_IMAGE=mambaorg/micromamba:2.3.3@sha256:800e7ade3ffe29c9a9ac2026163131495f8197c3852e572c5835beb4e8a33cd6
ARG BASE_IMAGE=debian:12.12-slim@sha256:d5d3f9c23164ea16f31852f95bd5959aad1c5e854332fe00f7b3a20fcc9f635c

FROM ${BUILD_IMAGE} AS environment
USER root
ARG CACHE=/opt/gradsync
ENV GRADSYNC_CACHE=${CACHE}
# Packages are chosen for BASE_IMAGE's glibc, which is older than this image's.
ENV CONDA_OVERRIDE_GLIBC=2.36
WORKDIR /src
ARG CUDA=
ENV DEV_OPTION=${CUDA:+--cuda}
COPY dev environment${CUDA:+-cuda}.yml ./
RUN ./dev $DEV_OPTION exec true

FROM environment AS libraries
COPY deploy/image/collect-libraries ./
RUN ./dev $DEV_OPTION exec ./collect-libraries /runtime

FROM environment AS programs
COPY . .
RUN ./dev $DEV_OPTION build \
 && cd "build/${DEV_OPTION#--}" \
 && install -D --target-directory /programs gradsync gradsync-torch

FROM ${BASE_IMAGE}
# The package's host keys would be the same in every copy of the image. The copy of setpriv passes
# NET_ADMIN to ip and tc, in a container that was given it: ip drops a file capability of its own.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      iproute2 libcap2-bin openssh-client openssh-server \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
 && install -D /usr/bin/setpriv /usr/local/libexec/setpriv-net-admin \
 && setcap cap_net_admin=ep /usr/local/libexec/setpriv-net-admin \
 && useradd --uid 1000 --create-home --password '*' gradsync \
 && install -d --owner gradsync --group gradsync \
      /results /var/lib/gradsync/gpus /var/lib/gradsync/grafana /var/lib/gradsync/launcher \
      /var/lib/gradsync/ssh /var/lib/gradsync/token
COPY --from=libraries /runtime /
COPY --from=programs /programs /usr/local/bin/
COPY deploy/image/ssh_config deploy/image/sshd_config /etc/ssh/
COPY deploy/image/roles /usr/local/libexec/gradsync
USER 1000:1000
WORKDIR /results
ENTRYPOINT ["gradsync"]
CMD ["--help"]
