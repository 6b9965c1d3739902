#pragma once

#include <memory>
#include <vector>

#include "services/common/gate.h"

namespace grpc {
class Service;
}

namespace memshift {

class Corrector;
class HandOver;

// CorrectorService and SessionService. Stop their host before destroying this.
class CorrectorServices {
 public:
  explicit CorrectorServices(Gate& gate);
  ~CorrectorServices();

  std::vector<grpc::Service*> services();

  // Until this call they answer UNAVAILABLE, so that a port can be taken before a model is loaded.
  void Start(Corrector& corrector, HandOver& hand_over);
  // Call once, before the host stops, which would wait for the engines that share the weights.
  void EndLoans();

 private:
  struct Entrance;
  class Prefills;
  class SessionCalls;

  const std::unique_ptr<Entrance> entrance_;
  const std::unique_ptr<Prefills> prefills_;
  const std::unique_ptr<SessionCalls> sessions_;
};

}  // namespace memshift
