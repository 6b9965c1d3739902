#include "services/common/http_host.h"

#include <httplib.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/status.h"
#include "proto/limits.h"

namespace memshift {

HttpHost::HttpHost(HttpHostOptions options, const prometheus::Registry& metrics,
                   std::function<absl::Status()> readiness, std::function<void()> refresh_metrics)
    : options_(std::move(options)),
      server_(options_.tls.tls_cert.empty()
                  ? std::make_unique<httplib::Server>()
                  : std::make_unique<httplib::SSLServer>(options_.tls.tls_cert.c_str(),
                                                         options_.tls.tls_key.c_str())) {
  server_->new_task_queue = [threads = options_.threads] {
    return new httplib::ThreadPool(threads);
  };
  server_->set_tcp_nodelay(true);
  server_->set_payload_max_length(kMaxChatBytes);
  // Stop waits this long for an idle connection.
  server_->set_keep_alive_timeout(2);
  server_->set_keep_alive_max_count(1000);

  server_->Get("/healthz", [readiness = std::move(readiness)](const httplib::Request&,
                                                              httplib::Response& response) {
    const absl::Status status = readiness();
    response.status = status.ok() ? 200 : 503;
    response.set_content((status.ok() ? "ready" : Message(status)) + "\n", "text/plain");
  });
  server_->Get("/metrics", [&metrics, refresh = std::move(refresh_metrics)](
                               const httplib::Request&, httplib::Response& response) {
    refresh();
    response.set_content(prometheus::TextSerializer().Serialize(metrics.Collect()),
                         "text/plain; version=0.0.4");
  });
}

HttpHost::~HttpHost() { Stop(); }

absl::Status HttpHost::Start() {
  ASSIGN_OR_RETURN(Address address, ParseAddress(options_.address));
  RETURN_IF_ERROR(CheckCanListen(address));
  if (!server_->is_valid()) return InvalidArgument("--tls-key is not the key of --tls-cert");

  // The library's own options include SO_REUSEPORT, with which two servers share a port silently.
  auto listening = std::make_shared<socket_t>();
  server_->set_socket_options([listening](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    *listening = socket;
  });
  if (address.port == 0) {
    address.port = server_->bind_to_any_port(address.host);
  } else if (!server_->bind_to_port(address.host, address.port)) {
    address.port = -1;
  }
  if (address.port < 0) return Unavailable("cannot listen on {}", options_.address);
  // The library's backlog of 5 makes a burst of clients wait a second for a retransmit.
  listen(*listening, SOMAXCONN);
  options_.address = address.ToString();

  listener_ = std::thread([this] {
    server_->listen_after_bind();
    listener_ended_ = true;
  });
  // A stop that came before the accept loop runs would be lost.
  while (!server_->is_running() && !listener_ended_) std::this_thread::yield();
  return absl::OkStatus();
}

void HttpHost::Stop() {
  if (!listener_.joinable()) return;
  server_->stop();
  listener_.join();
}

}  // namespace memshift
