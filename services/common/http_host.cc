#include "services/common/http_host.h"

#include <curl/curl.h>
#include <poll.h>
#include <sys/resource.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <map>
#include <optional>
#include <thread>

#include "absl/strings/str_join.h"
#include "base/mutex.h"
#include "base/request_scope.h"
#include "base/secret.h"
#include "base/status.h"
#include "base/watchdog.h"
#include "proto/limits.h"
#include "services/common/http_errors.h"
#include "services/common/logging.h"
#include "services/common/overload.h"
#include "services/common/tracing.h"

namespace memshift {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kMostHeadBytes = 32 << 10;
constexpr size_t kMostConnections = 4096;
// Longer than load balancers keep an idle connection: 60 seconds at AWS, and 600 at Google.
constexpr absl::Duration kIdleTime = absl::Seconds(620);
constexpr absl::Duration kHeadTime = absl::Seconds(10);
constexpr absl::Duration kBodyTime = absl::Seconds(60);
constexpr absl::Duration kWriteTime = absl::Seconds(30);
constexpr absl::Duration kLingerTime = absl::Seconds(2);

// A blocking socket, with or without TLS, in the shape that Beast reads and writes.
class Connection {
 public:
  Connection(tcp::socket socket, asio::ssl::context* tls, Watchdog& watchdog)
      : socket_(std::move(socket)), watchdog_(watchdog) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  int descriptor() { return socket_.native_handle(); }
  boost::beast::flat_buffer& unread() { return unread_; }

  // Whatever blocks on the socket past this time fails, for as long as the result is held.
  [[nodiscard]] std::shared_ptr<void> Allow(absl::Duration time) {
    return watchdog_.Watch(time, [socket = descriptor()] { shutdown(socket, SHUT_RDWR); });
  }

  bool Greet() {
    const auto limit = Allow(kHeadTime);
    error_code error;
    socket_.set_option(tcp::no_delay(true), error);  // NOLINT(*-unused-return-value)
    if (tls_) error = tls_->handshake(asio::ssl::stream_base::server, error);
    return !error;
  }

  bool AwaitRequest() {
    if (unread_.size() > 0) return true;
    const auto limit = Allow(kIdleTime);
    error_code error;
    unread_.commit(read_some(unread_.prepare(16 << 10), error));
    return !error;
  }

  // Closing with unread bytes resets the connection, and the client would lose the response.
  void Linger() {
    const auto limit = Allow(kLingerTime);
    shutdown(descriptor(), SHUT_WR);
    const auto room = unread_.prepare(64 << 10);
    for (error_code error; !error;) socket_.read_some(room, error);
  }

  // NOLINTBEGIN(readability-identifier-naming)
  template <typename Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    return tls_ ? tls_->read_some(buffers, error) : socket_.read_some(buffers, error);
  }
  template <typename Buffers>
  size_t write_some(const Buffers& buffers, error_code& error) {
    return tls_ ? tls_->write_some(buffers, error) : socket_.write_some(buffers, error);
  }
  // Beast asks that the forms which throw exist, and does not call them.
  template <typename Buffers>
  size_t read_some(const Buffers& buffers);
  template <typename Buffers>
  size_t write_some(const Buffers& buffers);
  // NOLINTEND(readability-identifier-naming)

 private:
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  Watchdog& watchdog_;
  boost::beast::flat_buffer unread_;
};

std::string PathOf(std::string_view target) {
  const std::string encoded(target.substr(0, target.find('?')));
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> path(
      curl_easy_unescape(nullptr, encoded.c_str(), 0, &size), curl_free);
  return {path.get(), static_cast<size_t>(size)};
}

class Exchange final : public HttpExchange {
 public:
  explicit Exchange(Connection& connection) : connection_(connection) {
    parser_.header_limit(kMostHeadBytes);
    parser_.body_limit(kMaxChatBytes);
  }

  absl::Status ReadHead() {
    const auto limit = connection_.Allow(kHeadTime);
    error_code error;
    http::read_header(connection_, connection_.unread(), parser_, error);
    RETURN_IF_ERROR(Explain(error));
    // A body that is framed in any other way would be taken for the next request.
    if (request().count(http::field::transfer_encoding) > 0 && !parser_.chunked()) {
      return InvalidArgument("the only Transfer-Encoding is chunked");
    }
    path_ = PathOf(request().target());
    is_framed_ = true;
    return absl::OkStatus();
  }

  std::string_view method() const { return request().method_string(); }
  const std::string& path() const override { return path_; }
  std::string Header(std::string_view name) const override { return request()[name]; }

  absl::StatusOr<std::string> ReadBody() override {
    const std::string encoding = Header("Content-Encoding");
    if (!encoding.empty() && encoding != "identity") {
      return WithHttpStatus(InvalidArgument("send the body with no Content-Encoding"), 415);
    }
    if (Header("Content-Type").starts_with("multipart/")) {
      return InvalidArgument("the body must be JSON, not a form");
    }
    if (boost::beast::iequals(Header("Expect"), "100-continue")) {
      RETURN_IF_ERROR(Send(asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n"))));
    }
    const auto limit = connection_.Allow(kBodyTime);
    error_code error;
    if (!parser_.is_done()) http::read(connection_, connection_.unread(), parser_, error);
    RETURN_IF_ERROR(Explain(error));
    return std::move(parser_.get().body());
  }

  bool HungUp() const override {
    pollfd watched{.fd = connection_.descriptor(), .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
  }

  void SetHeader(std::string_view name, std::string_view value) override {
    response_.set(name, value);
  }

  void Reply(int status, std::string_view type, std::string_view body) override {
    response_.content_length(body.size());
    const std::string head = Begin(status, type);
    Send(std::array{asio::buffer(head), asio::buffer(has_body() ? body : "")}).IgnoreError();
  }

  void BeginStream(int status, std::string_view type) override {
    response_.chunked(request().version() >= 11);
    Send(asio::buffer(Begin(status, type))).IgnoreError();
  }

  absl::Status Write(std::string_view bytes) override {
    if (bytes.empty() || !has_body()) return absl::OkStatus();
    return response_.chunked() ? Send(http::make_chunk(asio::buffer(bytes)))
                               : Send(asio::buffer(bytes));
  }

  // Whether the connection may carry another request.
  bool Finish(const absl::Status& status) {
    if (!status.ok() && has_begun_) return false;
    if (!status.ok()) {
      if (const auto hint = RetryHint(status)) SetHeader(kRetryAfter, *hint);
      Reply(HttpStatus(status), kJsonType,
            (path_.starts_with(kAnthropicPath) ? AnthropicErrorBody : ErrorBody)(status));
    }
    if (response_.chunked() && has_body()) Send(http::make_chunk_last()).IgnoreError();
    return has_begun_ && !is_broken_ && response_.keep_alive();
  }

 private:
  const http::request<http::string_body>& request() const { return parser_.get(); }
  bool has_body() const { return request().method() != http::verb::head; }

  static absl::Status Explain(const error_code& error) {
    if (error == http::error::body_limit) {
      return OutOfRange("the body is over the limit of {} bytes", kMaxChatBytes);
    }
    if (error == http::error::header_limit) {
      return WithHttpStatus(
          InvalidArgument("the headers are over the limit of {} bytes", kMostHeadBytes), 431);
    }
    return error ? InvalidArgument("the request is cut off or is not HTTP: {}", error.message())
                 : absl::OkStatus();
  }

  std::string Begin(int status, std::string_view type) {
    has_begun_ = true;
    response_.result(status);
    SetHeader("Content-Type", type);
    response_.keep_alive(is_framed_ && parser_.is_done() && request().version() >= 11 &&
                         request().keep_alive());
    return (std::ostringstream() << response_.base()).str();
  }

  template <typename Buffers>
  absl::Status Send(const Buffers& buffers) {
    const auto limit = connection_.Allow(kWriteTime);
    error_code error;
    if (!is_broken_) asio::write(connection_, buffers, error);
    is_broken_ |= error.failed();
    return is_broken_ ? Cancelled("the client has gone") : absl::OkStatus();
  }

  Connection& connection_;
  http::request_parser<http::string_body> parser_;
  http::response<http::empty_body> response_;
  std::string path_;
  bool is_framed_ = false;  // It is known where the request ends.
  bool has_begun_ = false;
  bool is_broken_ = false;
};

// Half of the descriptors are left for the store's files and for gRPC.
size_t ConnectionLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 4 * kMostConnections));
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(kMostConnections, files.rlim_cur / 2);
}

}  // namespace

class HttpHost::Server {
 public:
  explicit Server(HttpHostOptions options) : options_(std::move(options)) {}

  void Route(std::string method, std::string path, HttpHandler handler) {
    routes_[std::move(path)][std::move(method)] = std::move(handler);
  }

  const std::string& address() const { return options_.address; }

  absl::Status Start() {
    ASSIGN_OR_RETURN(Address address, ParseAddress(options_.address));
    RETURN_IF_ERROR(CheckCanListen(address));
    RETURN_IF_ERROR(LoadCertificate());
    try {
      const auto found = tcp::resolver(io_).resolve(address.host, std::to_string(address.port),
                                                    tcp::resolver::passive);
      // A name such as localhost may stand for an IPv6 address that this machine lacks.
      const auto four = std::ranges::find_if(
          found, [](const auto& entry) { return entry.endpoint().address().is_v4(); });
      address.port =
          acceptor_.emplace(io_, (four != found.end() ? four : found.begin())->endpoint())
              .local_endpoint()
              .port();
    } catch (const boost::system::system_error& error) {
      return Unavailable("cannot listen on {}: {}", options_.address, error.code().message());
    }
    options_.address = address.ToString();
    listener_ = std::thread([this] { Listen(); });
    return absl::OkStatus();
  }

  void Stop() {
    if (!listener_.joinable()) return;
    {
      const MutexLock lock(mutex_);
      stopping_ = true;
      // A handler can still send its response.
      for (const auto& [socket, idle_since] : open_) shutdown(socket, SHUT_RD);
    }
    shutdown(acceptor_->native_handle(), SHUT_RDWR);
    listener_.join();
    acceptor_.reset();
    const auto ended = [this]() REQUIRES(mutex_) { return threads_ == 0; };
    const MutexLock lock(mutex_);
    mutex_.Await(ended);
  }

 private:
  absl::Status LoadCertificate() try {
    if (options_.tls.tls_cert.empty()) return absl::OkStatus();
    tls_.emplace(asio::ssl::context::tls_server).use_certificate_chain_file(options_.tls.tls_cert);
    tls_->use_private_key_file(options_.tls.tls_key, asio::ssl::context::pem);
    if (SSL_CTX_check_private_key(tls_->native_handle()) == 1) return absl::OkStatus();
    return InvalidArgument("--tls-key is not the key of --tls-cert");
  } catch (const boost::system::system_error& error) {
    return InvalidArgument("--tls-key is not the key of --tls-cert: {}", error.code().message());
  }

  void Listen() {
    while (true) {
      error_code error;
      tcp::socket socket = acceptor_->accept(error);
      const MutexLock lock(mutex_);
      if (mutex_.Await([this]() REQUIRES(mutex_) { return stopping_; },
                       error ? absl::Milliseconds(50) : absl::ZeroDuration())) {
        return;
      }
      if (error || (open_.size() >= most_connections_ && !CloseLongestIdle())) continue;
      const int descriptor = socket.native_handle();
      try {
        std::thread(&Server::Serve, this, std::move(socket)).detach();
      } catch (const std::system_error&) {
        continue;  // The process is at its limit of threads, so the connection closes.
      }
      open_[descriptor] = absl::Now();
      ++threads_;
    }
  }

  bool CloseLongestIdle() REQUIRES(mutex_) {
    const auto oldest =
        std::ranges::min_element(open_, {}, [](const auto& entry) { return entry.second; });
    if (oldest->second == absl::InfiniteFuture()) return false;
    oldest->second = absl::InfiniteFuture();
    shutdown(oldest->first, SHUT_RDWR);
    return true;
  }

  void Serve(tcp::socket socket) {
    {
      Connection connection(std::move(socket), tls_ ? &*tls_ : nullptr, watchdog_);
      bool goes_on = connection.Greet();
      while (goes_on && connection.AwaitRequest()) goes_on = Answer(connection);
      if (!goes_on) connection.Linger();
      // Before the descriptor is closed, and can become another's.
      const MutexLock lock(mutex_);
      open_.erase(connection.descriptor());
    }
    const MutexLock lock(mutex_);
    --threads_;
  }

  // Whether the connection may carry another request.
  bool Answer(Connection& connection) {
    Exchange exchange(connection);
    absl::Status status = exchange.ReadHead();
    SetIdleSince(connection, absl::InfiniteFuture());
    if (status.ok()) status = Handle(exchange);
    const bool goes_on = exchange.Finish(status);
    return SetIdleSince(connection, absl::Now()) && goes_on;
  }

  // False once the server is stopping.
  bool SetIdleSince(Connection& connection, absl::Time time) {
    const MutexLock lock(mutex_);
    open_[connection.descriptor()] = time;
    return !stopping_;
  }

  absl::Status Handle(Exchange& exchange) const try {
    const std::string given = UsableRequestId(exchange.Header(kRequestIdHeader));
    const RequestScope scope(given.empty() ? NewSecret() : given,
                             UsableTraceParent(exchange.Header(kTraceParentHeader)));
    exchange.SetHeader(kRequestIdHeader, RequestScope::id());
    RETURN_IF_ERROR(options_.screen(exchange));
    const std::string& path = exchange.path();
    const auto route = std::ranges::find_if(routes_, [&](const auto& entry) {
      return entry.first.ends_with('/') ? path.starts_with(entry.first) : path == entry.first;
    });
    if (route == routes_.end()) {
      return NotFound("there is no route {:.16} {:.128}", exchange.method(), path);
    }
    const auto handler =
        route->second.find(exchange.method() == "HEAD" ? "GET" : std::string(exchange.method()));
    if (handler != route->second.end()) return handler->second(exchange);
    const std::string methods = absl::StrJoin(
        route->second, ", ", [](std::string* text, const auto& entry) { *text += entry.first; });
    exchange.SetHeader("Allow", methods);
    return WithHttpStatus(InvalidArgument("{:.128} takes only {}", path, methods), 405);
  } catch (const std::exception&) {
    return Internal("the server could not handle the request");  // The cause may quote a note.
  }

  HttpHostOptions options_;
  // By path and method. The order puts a path before the prefixes that it has.
  std::map<std::string, std::map<std::string, HttpHandler>, std::greater<>> routes_;
  const size_t most_connections_ = ConnectionLimit();
  asio::io_context io_;  // Never run, since every call blocks.
  std::optional<asio::ssl::context> tls_;
  std::optional<tcp::acceptor> acceptor_;
  Watchdog watchdog_;
  std::thread listener_;

  Mutex mutex_;
  // Since when each connection has waited for a request, or never while it is in one.
  std::map<int, absl::Time> open_ GUARDED_BY(mutex_);
  int threads_ GUARDED_BY(mutex_) = 0;
  bool stopping_ GUARDED_BY(mutex_) = false;
};

HttpHost::HttpHost(HttpHostOptions options)
    : server_(std::make_unique<Server>(std::move(options))) {}

HttpHost::~HttpHost() { Stop(); }

void HttpHost::Route(std::string method, std::string path, HttpHandler handler) {
  server_->Route(std::move(method), std::move(path), std::move(handler));
}

absl::Status HttpHost::Start() { return server_->Start(); }

const std::string& HttpHost::address() const { return server_->address(); }

void HttpHost::Stop() { server_->Stop(); }

}  // namespace memshift
