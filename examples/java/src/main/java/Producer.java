import com.google.protobuf.ByteString;
import holdmq.v1.PublishRequest;
import holdmq.v1.SidecarServiceGrpc;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Usage: Producer TOPIC BODY... */
public class Producer {
  public static void main(String[] args) {
    var address = System.getenv().getOrDefault("HOLDMQ_SIDECAR", "127.0.0.1:8081");
    var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    var sidecar = SidecarServiceGrpc.newBlockingStub(channel).withWaitForReady();

    var request = PublishRequest.newBuilder().setTopic(args[0]);
    for (var body : List.of(args).subList(1, args.length)) {
      request.addMessagesBuilder()
          .setBody(ByteString.copyFromUtf8(body)).setTag("paid").addKeys("order-17").putProperties("region", "eu");
    }
    var reply = sidecar.withDeadlineAfter(30, TimeUnit.SECONDS).publish(request.build());

    for (var result : reply.getResultsList()) {
      var error = result.getError();
      if (result.hasError()) throw new IllegalStateException(error.getProblem() + " " + error.getRemedy());
      System.out.println("stored " + result.getMessageId());
    }
    channel.shutdown();
  }
}
