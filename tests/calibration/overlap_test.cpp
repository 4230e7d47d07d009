#include "plan/calibration.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

double slowdown_from(const std::vector<MeasuredOverlap>& measured) {
  Cluster cluster = *find_cluster_preset("cpu");
  calibrate_overlap(cluster, measured);
  return cluster.constants.kernels.overlap_slowdown;
}

TEST(OverlapCalibration, CountsOnlyTheTimeBesideTheCollective) {
  // In the collective's 5 s, the GEMMs did 4 s of work.
  EXPECT_DOUBLE_EQ(slowdown_from({{.alone_s = 10, .together_s = 11, .collective_s = 5}}), 0.25);
  EXPECT_DOUBLE_EQ(slowdown_from({{.alone_s = 10, .together_s = 11, .collective_s = 50}}), 0.1);
}

TEST(OverlapCalibration, LeavesNoErrorOnItsOneMeasurement) {
  Cluster cluster = *find_cluster_preset("cpu");
  const CalibrationErrors errors = calibrate_overlap(cluster, std::vector<MeasuredOverlap>{{10, 11, 5}});
  EXPECT_LT(errors.before.at(0), -0.05);
  EXPECT_NEAR(errors.after.at(0), 0, 1e-12);
}

TEST(OverlapCalibration, StaysWithinBoundsAndIgnoresAWildRow) {
  EXPECT_EQ(slowdown_from({{10, 9, 5}}), 0);
  EXPECT_EQ(slowdown_from({{10, 30, 5}}), constant_named("kernels.overlap_slowdown").most);
  EXPECT_DOUBLE_EQ(slowdown_from({{10, 11, 5}, {10, 30, 5}, {20, 21, 5}}), 0.25);
  EXPECT_REFUSED(slowdown_from({}), "no measured overlap");
}

}  // namespace
}  // namespace tutti
