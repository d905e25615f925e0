import java.util.Arrays;
import org.apache.beam.runners.flink.FlinkJobServerDriver;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;

/** Beam's job server, with --artifacts_dir in the GCS emulator. Its own main has no option for the endpoint. */
public class JobServer {
  public static void main(String[] arguments) throws Exception {
    FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.fromArgs(Arrays.copyOf(arguments, 2)).create());
    FlinkJobServerDriver.fromParams(Arrays.copyOfRange(arguments, 2, arguments.length)).run();
  }
}
