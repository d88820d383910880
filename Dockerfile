# `make image` builds the same without Docker. The binary needs glibc, as does the driver's library that it loads.
FROM golang:1.27-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build

FROM debian:bookworm-slim
COPY --from=build /src/bin/gpu-affinity /usr/bin/gpu-affinity
ENTRYPOINT ["gpu-affinity"]
