import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.tensorflow.EagerSession;
import org.tensorflow.Operand;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.Tensor;
import org.tensorflow.ndarray.NdArrays;
import org.tensorflow.op.Ops;
import org.tensorflow.types.TFloat32;
import org.tensorflow.types.TInt64;
import org.tensorflow.types.TString;
import org.tensorflow.types.family.TType;

/** Calls every signature of the SavedModel args[0]. args[1] has SIGNATURE.in.NAME, and gets SIGNATURE.out.NAME. */
public class Score {
  public static void main(String[] args) throws Exception {
    try (var model = SavedModelBundle.load(args[0], "serve"); var session = EagerSession.create()) {
      Ops tf = Ops.create(session);
      for (var signature : model.signatures()) {
        Map<String, Tensor> inputs = new HashMap<>();
        for (var input : signature.getInputs().entrySet()) {
          byte[] bytes = Files.readAllBytes(Path.of(args[1], signature.key() + ".in." + input.getKey()));
          Class<? extends TType> type = switch (input.getValue().dataType) {
            case DT_FLOAT -> TFloat32.class;
            case DT_INT64 -> TInt64.class;
            default -> TString.class;
          };
          Operand<TString> serialized = tf.constantOf(TString.tensorOfBytes(NdArrays.scalarOfObject(bytes)));
          inputs.put(input.getKey(), tf.io.parseTensor(serialized, type).asTensor());
        }
        for (var output : model.function(signature.key()).call(inputs)) {
          TString serialized = tf.io.serializeTensor(tf.constantOf((TType) output.getValue())).asTensor();
          Files.write(Path.of(args[1], signature.key() + ".out." + output.getKey()), serialized.asBytes().getObject());
        }
      }
    }
  }
}
