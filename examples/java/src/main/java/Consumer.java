import holdmq.v1.Interest;
import holdmq.v1.Message;
import holdmq.v1.SidecarServiceGrpc;
import holdmq.v1.SidecarServiceGrpc.SidecarServiceBlockingV2Stub;
import holdmq.v1.SubscribeRequest;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Status;
import io.grpc.StatusException;
import java.util.ArrayList;
import java.util.List;

/** Usage: Consumer TOPIC GROUP */
public class Consumer {
  static void handle(Message message) {
    var words = new ArrayList<>(List.of(message.getBody().toStringUtf8(), message.getTag()));
    words.addAll(message.getKeysList());
    message.getPropertiesMap().forEach((name, value) -> words.add(name + "=" + value));
    System.out.println(String.join(" ", words));
  }

  static void consume(SidecarServiceBlockingV2Stub sidecar, Interest interest) throws Exception {
    var stream = sidecar.subscribe();
    stream.write(SubscribeRequest.newBuilder().setInterest(interest).build());
    while (stream.hasNext()) {
      for (var delivery : stream.read().getDeliveriesList()) {
        handle(delivery.getMessage());
        stream.write(SubscribeRequest.newBuilder().addAcks(delivery.getReceiptHandle()).build());
      }
    }
  }

  public static void main(String[] args) throws Exception {
    var address = System.getenv().getOrDefault("HOLDMQ_SIDECAR", "127.0.0.1:8081");
    var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    // One message of the largest size is a little over gRPC's default limit.
    var sidecar = SidecarServiceGrpc.newBlockingV2Stub(channel).withWaitForReady().withMaxInboundMessageSize(8 << 20);
    while (true) {
      try {
        consume(sidecar, Interest.newBuilder().setTopic(args[0]).setGroup(args[1]).build());
      } catch (StatusException error) {
        // UNAVAILABLE means that the sidecar is restarting. What was not acknowledged comes again.
        if (error.getStatus().getCode() != Status.Code.UNAVAILABLE) throw error;
      }
      Thread.sleep(1000);
    }
  }
}
