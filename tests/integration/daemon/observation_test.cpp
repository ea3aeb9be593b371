// What the supervisor makes of its workers' reports, and who may see it.

#include "tests/integration/daemon/puppet.hpp"

namespace clmux::test {
namespace {

json listing(const outcome& printed, const char* key) { return json::parse(printed.output).at(key); }

void report_launches(const puppet& worker, std::uint64_t session, std::uint64_t launches) {
  internal::Report message;
  (*message.mutable_usage()->mutable_sessions())[session].set_launches(launches);
  worker.report(message);
}

TEST(accounts, keep_what_a_crashed_worker_had_reported) {
  const puppet_theatre theatre;
  const descriptor client = greet(theatre.server, attach_hello("job"));
  puppet worker = theatre.next_ready();
  const std::uint64_t session = worker.adopt().order.session();
  report_launches(worker, session, 5);
  report_launches(worker, session, 12);
  report_launches(worker, session + 1, 100);
  worker.crash();
  EXPECT_TRUE(theatre.logs({"session 1 lost", "12 launches"}));
  const json accounts = listing(control(theatre.server, {"accounts", "--json"}), "accounts");
  ASSERT_EQ(accounts.size(), 1U);
  EXPECT_EQ(accounts[0].at("launches"), 12);
  EXPECT_EQ(accounts[0].at("sessions"), 1);
}

TEST(accounts, of_old_labels_join_the_one_with_none) {
  const temporary_directory state;
  v1::AccountList kept;
  for (std::uint64_t job = 1; job <= 1000; ++job) {
    v1::Account& account = *kept.add_accounts();
    account.set_uid(::geteuid());
    account.set_label(std::to_string(job));
    account.set_last_used(job);
    account.mutable_tally()->set_launches(job + 40);
  }
  static_cast<void>(state.write("accounts.pb", kept.SerializeAsString()));
  const daemon server{{}, {}, product_path("clmuxd"), {"--state-dir", state.path()}};
  const link newest = attach(server, "newest");
  const json accounts = listing(control(server, {"accounts", "--json"}), "accounts");
  ASSERT_EQ(accounts.size(), 1001U);
  EXPECT_EQ(accounts[0].at("label"), "");
  EXPECT_EQ(accounts[0].at("launches"), 41);
}

TEST(why, names_a_build_and_a_worker_that_does_not_answer) {
  const puppet_theatre theatre;
  const descriptor client = greet(theatre.server, attach_hello());
  puppet worker = theatre.next_ready();
  worker.adopt();
  const auto ask = [&] { return control(theatre.server, {"why", std::to_string(::getpid())}).output; };
  auto answer = std::async(std::launch::async, ask);
  internal::Report message;
  *message.mutable_pending()->mutable_question() = worker.next_order().question();
  message.mutable_pending()->set_building(true);
  message.mutable_pending()->mutable_in_client();
  worker.report(message);
  EXPECT_TRUE(mentions(answer.get(), {"waits for the build"}));
  EXPECT_TRUE(mentions(ask(), {"its worker did not answer"}));
}

TEST(another_user, sees_no_account_span_or_command_of_ones_own_and_cannot_operate_the_daemon) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as a second user";
  const puppet_theatre theatre{"[[device]]\nisolation = 'shared'\nmulti_user = true"};
  const std::string directory = theatre.server.dir();
  const link recorder = administer(connect_as(bob, theatre.server));
  v1::Admin::Stub stub{channel_over(descriptor{::dup(recorder.greeting.attachments.at(0).get())})};
  grpc::ClientContext starting;
  starting.AddMetadata(common::token_key, recorder.greeting.welcome.admitted().token());
  v1::StartRecordingReply started;
  ASSERT_TRUE(stub.StartRecording(&starting, {}, &started).ok());

  const descriptor hers = greet_as(alice, theatre.server);
  puppet worker = theatre.next_ready();
  const internal::Adopt her_session = worker.adopt().order;
  const descriptor his = greet_as(bob, theatre.server);
  const internal::Adopt his_session = worker.adopt().order;
  EXPECT_EQ(her_session.tracing(), internal::TRACING_OFF);
  EXPECT_EQ(his_session.tracing(), internal::TRACING_OBSERVED);
  for (const internal::Adopt* each : {&her_session, &his_session}) {
    internal::Report message;
    message.mutable_spans()->set_session(each->session());
    message.mutable_spans()->mutable_list()->add_spans();
    worker.report(message);
    report_launches(worker, each->session(), 3);
  }

  const json accounts = listing(control_as(bob, directory, {"accounts", "--json"}), "accounts");
  ASSERT_EQ(accounts.size(), 1U);
  EXPECT_EQ(accounts[0].at("uid"), bob);
  grpc::ClientContext reading;
  reading.AddMetadata(common::token_key, recorder.greeting.welcome.admitted().token());
  v1::ReadRecordingReply recorded;
  ASSERT_TRUE(stub.ReadRecording(&reading, {}, &recorded).ok());
  ASSERT_EQ(recorded.parts_size(), 1);
  EXPECT_EQ(recorded.parts(0).session().uid(), bob);

  EXPECT_TRUE(complained(control_as(bob, directory, {"why", "--session", std::to_string(her_session.session())}), 1,
                         {"there is no session"}));
  for (const std::vector<std::string>& action :
       {std::vector<std::string>{"reload"}, {"drain", "0"}, {"resume", "0"}, {"end", "--user", "61001"}})
    EXPECT_TRUE(complained(control_as(bob, directory, action), 1, {"only an administrator"}));
}

}  // namespace
}  // namespace clmux::test
